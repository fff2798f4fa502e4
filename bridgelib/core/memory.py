"""Keep memory that will be used again, and say what to do when there is too little."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

from bridgelib.core.errors import BridgeError

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
# Only CUDA's failure has a class of its own. The second is the CPU's.
_SIGNS = ("out of memory", "can't allocate memory")


def keep_freed_memory() -> None:
    """By default glibc returns each large tensor to the kernel, and the next one faults its pages in again."""
    if platform.libc_ver()[0] == "glibc":
        for option in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(option, 1 << 30)


def release_freed_memory() -> None:
    """glibc keeps what a thread has freed for that thread, so each would hold its largest picture."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in _SIGNS)


@contextmanager
def if_out_of_memory(advice: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if is_out_of_memory(error):
            raise BridgeError(f"Out of memory. {advice}") from error
        raise
