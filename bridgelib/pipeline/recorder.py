"""Record a stage's MLflow run from a process of its own, so that MLflow's slow start overlaps the stage's work."""

import atexit
import pickle
import subprocess
import sys
from contextlib import suppress
from functools import cache, partial
from typing import IO, Any

from bridgelib.pipeline.tracking import Run


class Recorder:
    """Takes the calls of an optional `Run`, and returns at once. The program's exit waits until all are written."""

    def __init__(self) -> None:
        # Ctrl-C does not reach a new session, so it cannot break off a write.
        command = [sys.executable, "-m", __name__]
        self._process, self._used = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True), False
        atexit.register(self._finish)

    def __getattr__(self, method: str) -> Any:
        return partial(self._send, method)

    def _send(self, *call: Any) -> None:
        self._used, pipe = True, self._process.stdin
        assert pipe
        with suppress(BrokenPipeError):  # It has said why it ended, and the stage can go on without it.
            pipe.write(pickle.dumps(call))
            pipe.flush()

    def _finish(self) -> None:
        if not self._used:
            self._process.kill()
        with suppress(KeyboardInterrupt):
            self._process.communicate()


@cache
def recorder() -> Recorder:
    """The first call starts it."""
    return Recorder()


def _record(calls: IO[bytes]) -> None:
    """A run that is still open when the calls end has lost its stage."""
    run = Run(optional=True)
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            method, *arguments = pickle.load(calls)
            getattr(run, method)(*arguments)
    run.end("KILLED")


if __name__ == "__main__":
    from bridgelib.core.program import start_quickly

    start_quickly()
    _record(sys.stdin.buffer)
