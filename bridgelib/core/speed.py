"""How fast this machine multiplies matrices, from which a run can tell how long it will take."""

import time

import torch

from bridgelib.core.linear import FrozenLinear
from bridgelib.core.runtime import Runtime

_SECONDS, _SHORTEST_PRODUCT = 0.3, 5e-4
_FIRST_SIDE = 768


def operations_a_second(runtime: Runtime, side: int = _FIRST_SIDE) -> float:
    """Of one process, in the runtime's floating-point format."""
    matrix = torch.ones(side, side, dtype=runtime.dtype, device=runtime.device)
    product, times = FrozenLinear(matrix), list[float]()
    while len(times) < 3 or sum(times[1:]) < _SECONDS:  # The first call builds its kernel.
        start = time.perf_counter()
        product(matrix)[0, 0].item()
        times.append(time.perf_counter() - start)
        if times[-1] < _SHORTEST_PRODUCT:  # A GPU needs a larger product to show its speed.
            return operations_a_second(runtime, 2 * side)
    return 2 * side**3 / min(times)  # In so short a trial, any other process would spoil a mean.


def in_words(seconds: float) -> str:
    if seconds < 45:
        return "under a minute"
    count, unit = (round(seconds / 60), "minute") if seconds < 5400 else (float(f"{seconds / 3600:.2g}"), "hour")
    return f"about {count:g} {unit}{'s' * (count != 1)}"
