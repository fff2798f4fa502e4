"""Take a stream a few items at a time."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

from bridgelib.core.progress import progress

Item = TypeVar("Item")
Result = TypeVar("Result")
_MOST_THREADS, _MOST_IN_A_TASK = 8, 64


def in_batches(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    remaining = iter(items)
    return iter(lambda: list(islice(remaining, size)), [])


def map_in_threads(work: Callable[[Item], Result], items: Sequence[Item], label: str, unit: str) -> list[Result]:
    """With a progress bar. For work that reads or decodes files, during which other threads can run."""
    threads, results = min(_MOST_THREADS, os.cpu_count() or 1), []
    tasks = in_batches(items, max(1, min(_MOST_IN_A_TASK, len(items) // (4 * threads))))
    with ThreadPoolExecutor(threads) as pool, progress(label, unit, total=len(items)) as bar:
        for part in pool.map(lambda task: list(map(work, task)), tasks):
            results += part
            bar.update(len(part))
    return results
