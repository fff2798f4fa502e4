"""How fast this machine multiplies matrices, from which a run can tell how long it will take."""

import time

import torch

from bridgelib.core.linear import FrozenLinear
from bridgelib.core.runtime import Runtime

_SECONDS = 0.3


def operations_a_second(runtime: Runtime) -> float:
    """Of one process, in the runtime's floating-point format. A GPU needs a larger product to show its speed."""
    side = 768 if runtime.device.type == "cpu" else 4096
    matrix = torch.ones(side, side, dtype=runtime.dtype, device=runtime.device)
    product, times = FrozenLinear(matrix), list[float]()
    while len(times) < 3 or sum(times[1:]) < _SECONDS:  # The first call builds its kernel.
        start = time.perf_counter()
        product(matrix)[0, 0].item()
        times.append(time.perf_counter() - start)
    return 2 * side**3 / min(times)  # In so short a trial, any other process would spoil a mean.


def in_words(seconds: float) -> str:
    if seconds < 45:
        return "under a minute"
    count, unit = (round(seconds / 60), "minute") if seconds < 5400 else (float(f"{seconds / 3600:.2g}"), "hour")
    return f"about {count:g} {unit}{'s' * (count != 1)}"
