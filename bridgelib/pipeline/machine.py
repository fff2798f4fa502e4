"""What, beside its inputs, can change the last bits of a stage's result."""

import os
import platform
import shutil
import sys
from typing import Any

from bridgelib.core.formats import Format, digest
from bridgelib.core.processor import processor
from bridgelib.pipeline.code import COMPUTING, installed_version

FORMAT = Format("machine", 1)
_KERNEL_SETTINGS = ("OMP_", "MKL_", "OPENBLAS_", "ONEDNN_", "DNNL_", "ATEN_CPU_")


def cores() -> int:
    return os.process_cpu_count() or 1


def hardware() -> str:
    """A GPU is named only once this process has used it."""
    torch = sys.modules.get("torch")
    gpu = f", {torch.cuda.get_device_name()}" if torch and torch.cuda.is_initialized() else ""
    return f"{platform.system()} {platform.machine()}, {processor('model name') or 'CPU'}, {cores()} cores{gpu}"


def versions(*others: str) -> dict[str, str]:
    names = [*sorted(name for own in COMPUTING.values() for name in own), *others]
    return {"python": platform.python_version()} | {name: found for name in names if (found := installed_version(name))}


def description(processes: int) -> dict[str, Any]:
    return {
        "hardware": hardware(),
        # Clouds give processors of several generations one name.
        "instructions": digest([processor(field) for field in ("flags", "Features", "cache size")])[:16],
        "compiler": bool(shutil.which(os.environ.get("CXX", "g++"))),  # With one, long training takes another path.
        "processes": processes,
        "settings": {key: os.environ[key] for key in sorted(os.environ) if key.startswith(_KERNEL_SETTINGS)},
        "versions": versions() | {"libc": platform.libc_ver()[1]},
    }
