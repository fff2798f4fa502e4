"""Progress bars, on stderr."""

import os
import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def progress(
    label: str, unit: str, items: Iterable[Any] | None = None, *, total: int | None = None, done: int = 0
) -> tqdm[Any]:
    """A bar with the time left. It shows only for long work, on the first rank, and redraws rarely in a log."""
    interval = 0.2 if sys.stderr.isatty() else 10.0
    hidden = os.environ.get("RANK", "0") != "0"
    return tqdm(
        items, desc=label, unit=unit, total=total, initial=done, delay=1.0, mininterval=interval, disable=hidden
    )
