"""Where the frozen models run, and in what precision."""

import ctypes
import os
import platform
from dataclasses import dataclass

import torch

from bridgelib.basics.errors import BridgeError, require_choice

_DTYPES = {"bf16": torch.bfloat16, "fp32": torch.float32}
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


@dataclass
class RuntimeSettings:
    device: str = "auto"
    precision: str = "auto"

    def __post_init__(self) -> None:
        require_choice("runtime.device", self.device, ("auto", "cpu", "cuda", "mps"))
        require_choice("runtime.precision", self.precision, ("auto", *_DTYPES))


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    precision: str

    @classmethod
    def choose(cls, settings: RuntimeSettings | None = None) -> "Runtime":
        settings = settings or RuntimeSettings()
        present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
        device = next(name for name in present if present[name]) if settings.device == "auto" else settings.device
        if not present[device]:
            raise BridgeError(f"runtime.device is {device}, which torch does not find here. Set it to auto.")
        best = "bf16" if _has_bf16(device) else "fp32"
        return cls(torch.device(device), best if settings.precision == "auto" else settings.precision)

    @property
    def dtype(self) -> torch.dtype:
        return _DTYPES[self.precision]

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bf16")


def _has_bf16(device: str) -> bool:
    """In hardware: emulated bf16 is slower than fp32."""
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if device == "cpu" and torch.backends.mkldnn.is_available():
        features = torch.cpu.get_capabilities()
        return any(features.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
    return False


def take_over_process(settings: RuntimeSettings | None = None) -> Runtime:
    """Choose a runtime, and set what is global to the process. For programs, not for library calls."""
    runtime = Runtime.choose(settings)
    keep_freed_memory()
    if runtime.device.type == "cuda":
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)
    return runtime


def keep_freed_memory() -> None:
    """By default glibc returns each large tensor to the kernel, and the next one faults its pages in again."""
    if platform.libc_ver()[0] == "glibc":
        for option in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(option, 1 << 30)
