"""What is global to a process: a quick start and end, and a quiet Ctrl-C. For programs, not for library calls."""

import atexit
import gc
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

STARTED = time.monotonic()
INTERRUPTED = 128 + signal.SIGINT  # the exit code that shells give it
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_SECONDS_TO_TIDY = 5.0  # Within these, a second signal does not cut the first one's tidying short.
_interrupts: list[float] = []


def start_quickly() -> None:
    """Call this before torch is imported."""
    # Importing torch and transformers makes a million objects, which the collector would walk again and again.
    gc.set_threshold(200_000)
    atexit.register(_skip_the_last_collection)
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # torch asks Linux for huge pages, so there are fewer faults
    # oneDNN keeps kernels for 1,024 shapes, and batches keep bringing new ones. Scattered through the heap, they
    # stop freed memory from being used again, which costs training about 0.9 GB.
    for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(cache, "32")


def _skip_the_last_collection() -> None:
    if "triton" in sys.modules:  # It would report its frozen objects as leaked.
        gc.unfreeze()
    else:
        gc.freeze()


@contextmanager
def importing_quickly() -> Iterator[None]:
    """What is imported stays to the end, so the collector need never walk it."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def run_and_leave(main: Callable[[], int]) -> NoReturn:
    """Exits with its result. Threads end and exit handlers run, but torch's modules are not taken apart one by one."""
    codes: list[int] = []

    @atexit.register  # The first to be registered runs last.
    def leave() -> None:
        for code in codes:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(code)

    codes.append(main())
    if codes == [INTERRUPTED]:  # Nobody wants what the workers would finish first.
        leave()
    sys.exit(codes[0])


def stop_quietly() -> None:
    """Ctrl-C and SIGTERM unwind the program, and print no traceback, even if an import turns them into other errors."""

    def interrupt(number: int, frame: Any) -> None:
        if not _interrupts or time.monotonic() - _interrupts[-1] > _SECONDS_TO_TIDY:
            _interrupts.append(time.monotonic())
            raise KeyboardInterrupt

    def drop(error: Any) -> None:
        """Python ignores an interrupt that lands in a finaliser, so it is sent again."""
        if error.exc_type is not KeyboardInterrupt:
            return sys.__unraisablehook__(error)
        _interrupts.clear()
        return threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()

    for number in _STOP_SIGNALS:
        signal.signal(number, interrupt)
    sys.excepthook = lambda *error: None if was_interrupted() else sys.__excepthook__(*error)
    sys.unraisablehook = drop


def was_interrupted() -> bool:
    return bool(_interrupts)


@contextmanager
def without_interrupts() -> Iterator[None]:
    """A signal that comes during the block takes effect after it."""
    received: list[int] = []
    handlers = {number: signal.signal(number, lambda number, _: received.append(number)) for number in _STOP_SIGNALS}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if received:
            signal.raise_signal(received[0])
