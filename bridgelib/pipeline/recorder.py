"""Record a stage's MLflow run from a process of its own. MLflow then starts while the stage imports its code."""

import atexit
import json
import os
import sys
from contextlib import redirect_stdout, suppress
from functools import cache, partialmethod
from subprocess import PIPE, Popen
from typing import IO, Any

from bridgelib.core.program import start_quickly
from bridgelib.pipeline.tracking import Run

_LAST_LINE = b"\n"  # Closing the pipe is not enough, because a fork of the stage may hold it open.


class Recorder:
    """Stands in for an optional `Run`. The program's exit waits until all is written."""

    def __init__(self) -> None:
        # Ctrl-C does not reach a new session, so it cannot break off a write.
        self._process: Any = Popen([sys.executable, "-m", __name__], stdin=PIPE, stdout=PIPE, start_new_session=True)
        self._started = False
        atexit.register(self._finish)

    def start(self, *arguments: Any) -> None:
        """Returns once the run exists. A stage that times the machine must have it to itself."""
        self._started = True
        self._send("start", *arguments)
        self._process.stdout.readline()

    def _send(self, *call: Any) -> None:
        with suppress(BrokenPipeError):  # The stage can go on without it.
            self._process.stdin.write(json.dumps(call, default=float).encode() + b"\n")
            self._process.stdin.flush()

    log, tag, end = partialmethod(_send, "log"), partialmethod(_send, "tag"), partialmethod(_send, "end")

    def _finish(self) -> None:
        if not self._started:
            self._process.kill()
        with suppress(KeyboardInterrupt):
            self._process.communicate(_LAST_LINE)


@cache
def recorder() -> Recorder:
    """The first call starts it."""
    return Recorder()


def _record(calls: IO[bytes], replies: int) -> None:
    """A run that is still open when the calls end has lost its stage."""
    run, method = Run(optional=True), "end"
    with suppress(BrokenPipeError, json.JSONDecodeError):  # The stage was killed, perhaps within a line.
        for method, *arguments in map(json.loads, iter(calls.readline, _LAST_LINE)):
            getattr(run, method)(*arguments)
            if method == "start":
                os.write(replies, b"\n")
    if method != "end":
        run.end("KILLED")


if __name__ == "__main__":
    start_quickly()
    with redirect_stdout(sys.stderr):  # MLflow prints a link to each run on a server.
        _record(sys.stdin.buffer, replies=1)
