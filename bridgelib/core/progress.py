"""Progress bars, on stderr."""

import os
import sys
import threading
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


class _Bar(tqdm):
    """tqdm's own lock is for several processes, and starts one more to watch over it."""


_Bar.set_lock(threading.RLock())


def progress(
    label: str, unit: str, items: Iterable[Any] | None = None, *, total: int | None = None, done: int = 0
) -> tqdm[Any]:
    """A bar with the time left. It shows only for long work, on the first rank, and redraws rarely in a log."""
    interval = 0.2 if sys.stderr.isatty() else 10.0
    hidden = os.environ.get("RANK", "0") != "0"
    return _Bar(
        items, desc=label, unit=unit, total=total, initial=done, delay=1.0, mininterval=interval, disable=hidden
    )
