"""Two pieces of work side by side, each on half of a CPU's threads.

Threads that share one piece wait for each other after every operation, and most of a small model's are short.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from itertools import chain, islice
from math import ceil
from threading import Barrier

import torch

_WORKERS = 2


def worker_count(device: torch.device) -> int:
    return _WORKERS if device.type == "cpu" and torch.get_num_threads() % _WORKERS == 0 else 1


def even_size(items: int, most: int, device: torch.device) -> int:
    """A batch's, so that no worker is left with the last one alone. It does not depend on the threads at hand."""
    at_once = _WORKERS if device.type == "cpu" else 1
    return ceil(items / (at_once * ceil(items / (at_once * most))))


def side_by_side[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], device: torch.device
) -> Iterator[Result]:
    """As `map`. `work` may get a thread of its own, so it must set torch's grad mode and autocast itself."""
    remaining = iter(items)
    first = list(islice(remaining, worker_count(device)))
    if len(first) < _WORKERS:  # A lone piece is quickest on all the threads.
        yield from map(work, chain(first, remaining))
        return
    yield from _pool(torch.get_num_threads()).map(work, chain(first, remaining), buffersize=_WORKERS)


@contextmanager
def as_one_worker(device: torch.device) -> Iterator[None]:
    """The calling thread gets as many threads as a worker has."""
    threads = torch.get_num_threads()
    torch.set_num_threads(threads // worker_count(device))
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    everyone = Barrier(_WORKERS)

    def settle(_: int) -> None:
        torch.get_num_threads()  # A thread's first call into torch resets its count.
        torch.set_num_threads(threads // _WORKERS)
        everyone.wait()

    list((pool := ThreadPoolExecutor(_WORKERS)).map(settle, range(_WORKERS)))
    torch.set_num_threads(threads)  # The last count that was set is also that of threads that start later.
    return pool
