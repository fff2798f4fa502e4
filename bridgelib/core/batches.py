"""Work on many files, a few at a time in each thread."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import batched

from bridgelib.core.progress import progress

_MOST_THREADS, _MOST_IN_A_TASK = 8, 64


def map_in_threads[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item], label: str, unit: str
) -> list[Result]:
    """With a progress bar. For work that reads or decodes files, during which other threads can run."""
    threads, results = min(_MOST_THREADS, os.process_cpu_count() or 1), []
    tasks = batched(items, max(1, min(_MOST_IN_A_TASK, len(items) // (4 * threads))))
    with ThreadPoolExecutor(threads) as pool, progress(label, unit, total=len(items)) as bar:
        for part in pool.map(lambda task: list(map(work, task)), tasks):
            results += part
            bar.update(len(part))
    return results
