import subprocess
import sys

import pytest

PROGRAM = """
import atexit, sys, threading, time
from bridgelib.core.program import run_and_leave

def main():
    atexit.register(print, "handler", end="")
    threading.Thread(target=lambda: (time.sleep({seconds}), print("thread ", end=""))).start()
    print("main ", end="")
    {end}

run_and_leave(main)
"""


@pytest.mark.parametrize(
    ("end", "seconds", "code", "printed"),
    [
        ("return 0", 0.3, 0, "main thread handler"),
        ("return 1", 0.3, 1, "main thread handler"),
        ("sys.exit(2)", 0.3, 2, "main thread handler"),
        ("raise ValueError", 0.3, 1, "main thread handler"),
        ("return 130", 60, 130, "main "),
    ],
)
def test_a_quick_exit_loses_no_output_and_no_code(end, seconds, code, printed, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    command = [sys.executable, "-c", PROGRAM.format(end=end, seconds=seconds)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (code, printed)
