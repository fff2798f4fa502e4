"""Where the frozen models run, and in what precision."""

import os
from dataclasses import dataclass, replace

import torch

from bridgelib.core.distributed import ALONE, Ranks
from bridgelib.core.errors import BridgeError
from bridgelib.core.memory import keep_freed_memory
from bridgelib.core.settings import RuntimeSettings

_DTYPES = {"bf16": torch.bfloat16, "fp32": torch.float32}


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    precision: str
    ranks: Ranks = ALONE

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


def take_over_process(settings: RuntimeSettings | None = None, ranks: Ranks = ALONE) -> Runtime:
    """Choose a runtime, and set what is global to the process. For programs, not for library calls."""
    if torch.cuda.is_available() and ranks.local_rank < torch.cuda.device_count():
        torch.cuda.set_device(ranks.local_rank)  # Before anything else opens the first GPU.
    runtime = replace(Runtime.choose(settings), ranks=ranks)
    _require_fit(runtime)
    keep_freed_memory()
    if runtime.device.type == "cuda":
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)
    return runtime


def _require_fit(runtime: Runtime) -> None:
    device, ranks = runtime.device.type, runtime.ranks
    if device == "mps" and ranks.world_size > 1:
        raise BridgeError("Processes cannot share an MPS device. Set runtime.processes=1, or runtime.device=cpu.")
    if device == "cuda" and ranks.local_rank >= torch.cuda.device_count():
        raise BridgeError(f"Each process needs a GPU. Set runtime.processes to {torch.cuda.device_count()} or less.")
    if len(kinds := set(ranks.all_gather(f"{device} in {runtime.precision}"))) > 1:
        raise BridgeError(
            f"The machines chose {' and '.join(sorted(kinds))}. Set runtime.device and runtime.precision."
        )
