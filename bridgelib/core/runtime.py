"""Where the frozen models run, and in what precision."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

import psutil
import torch

from bridgelib.core.devices import fastest_precision, find_device, has_bf16, has_int8
from bridgelib.core.distributed import ALONE, Ranks
from bridgelib.core.errors import BridgeError
from bridgelib.core.memory import keep_freed_memory
from bridgelib.core.settings import RuntimeSettings
from bridgelib.core.workers import worker_count

logger = logging.getLogger(__name__)
_DTYPES = {"bf16": torch.bfloat16, "fp32": torch.float32}


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    precision: str
    ranks: Ranks = ALONE

    @classmethod
    def choose(cls, settings: RuntimeSettings | None = None) -> Runtime:
        settings = settings or RuntimeSettings()
        device = find_device(settings.device)
        if settings.precision == "int8" and not has_int8(device):
            raise BridgeError("runtime.precision is int8, which needs an x86 CPU with AVX2. Set it to auto.")
        precision = fastest_precision(device) if settings.precision == "auto" else settings.precision
        return cls(torch.device(device), precision)

    def __str__(self) -> str:
        return f"{self.device.type} in {self.precision}" + f" and {self._float_format}" * self.int8

    @property
    def dtype(self) -> torch.dtype:
        return _DTYPES[self._float_format]

    @property
    def int8(self) -> bool:
        """Whether the frozen products that can bear it are in int8. All else is in `dtype`."""
        return self.precision == "int8"

    @property
    def _float_format(self) -> str:
        return ("bf16" if has_bf16(self.device.type) else "fp32") if self.int8 else self.precision

    @property
    def memory(self) -> int:
        """The device's bytes in all. What is free would differ from run to run, and so would the results."""
        if self.device.type == "cuda":
            return int(torch.cuda.get_device_properties(self.device).total_memory)
        if self.device.type == "mps":
            return int(torch.mps.recommended_max_memory())
        return int(psutil.virtual_memory().total)

    def shares(self, items: Sequence[int]) -> list[list[int]]:
        """This rank's `items`, for each of its workers that gets any."""
        own, count = list(self.ranks.share(items)), worker_count(self.device)
        return [own[worker::count] for worker in range(min(count, len(own)))]

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16)


def take_over_process(settings: RuntimeSettings | None = None, ranks: Ranks = ALONE) -> Runtime:
    """Choose a runtime, and set what is global to the process. For programs, not for library calls."""
    if torch.cuda.is_available() and ranks.local_rank < torch.cuda.device_count():
        torch.cuda.set_device(ranks.local_rank)  # Before anything else opens the first GPU.
    runtime = replace(Runtime.choose(settings), ranks=ranks)
    _require_fit(runtime)
    logger.info("Running on %s.", runtime)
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
    if len(kinds := set(ranks.all_gather(str(runtime)))) > 1:
        raise BridgeError(
            f"The machines chose {' and '.join(sorted(kinds))}. Set runtime.device and runtime.precision."
        )
