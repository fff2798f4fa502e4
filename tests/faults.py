"""Make a process die halfway through writing a file."""

import errno
import multiprocessing
import os
import signal
from itertools import count
from pathlib import Path


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def killed_during_write(number, fault, function, *arguments, **options):
    process = multiprocessing.get_context("spawn").Process(
        target=_run, args=(number, fault, function, arguments, options)
    )
    process.start()
    process.join()
    assert process.exitcode == (-signal.SIGKILL if fault == "kill" else errno.ENOSPC)


def _run(number, fault, function, arguments, options):
    writes, write = count(1), Path.write_bytes

    def failing(path, content):
        if next(writes) < number:
            return write(path, content)
        write(path, content[: len(content) // 2])
        if fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    Path.write_bytes = failing
    try:
        function(*arguments, **options)
    except OSError as error:
        raise SystemExit(error.errno) from error
