"""Run a stage in several processes, on one machine or on several."""

import ctypes
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory
from typing import Any

from bridgelib.core.distributed import ALONE, Ranks
from bridgelib.core.errors import BridgeError, first_line
from bridgelib.pipeline.machine import cores

# Ranks may wait this long for a slower one. One that has died closes its connections, and is noticed at once.
_PATIENCE = timedelta(days=1)
_SECONDS_TO_STOP = 10
_PR_SET_PDEATHSIG = 1  # from Linux's prctl.h
_MEETING = "BRIDGELIB_MEETING"  # a file through which the ranks of one machine find each other


def is_rank() -> bool:
    return _MEETING in os.environ


def machines() -> int:
    return int(os.environ.get("PET_NNODES", "1"))


def run(command: list[str], processes: int) -> None:
    """Start `bridgelib COMMAND` as this machine's ranks, and wait for them. If one fails, all are stopped."""
    first, children = int(os.environ.get("PET_NODE_RANK", "0")) * processes, []
    with TemporaryDirectory() as folder:
        shared = {"OMP_NUM_THREADS": str(max(1, cores() // processes))} | dict(os.environ)
        shared |= {_MEETING: f"{folder}/meeting", "WORLD_SIZE": str(machines() * processes)}
        try:
            for number in range(processes):
                own = shared | {"RANK": str(first + number), "LOCAL_RANK": str(number)}
                children.append(subprocess.Popen([sys.executable, "-m", "bridgelib", *command], env=own))
            while None in (codes := [child.poll() for child in children]) and not any(codes):
                time.sleep(0.1)
        finally:
            _stop(children)
    if any(codes):
        cause = (
            f"Rank {first + codes.index(-signal.SIGKILL)} was killed, as when memory runs out. "
            if -signal.SIGKILL in codes
            else ""
        )
        raise BridgeError(f"{cause}The job has stopped. Run it again to resume, with any runtime.processes.")


def _stop(children: list[subprocess.Popen[bytes]]) -> None:
    for child in children:
        child.terminate()
    for child in children:
        with suppress(subprocess.TimeoutExpired):
            child.wait(_SECONDS_TO_STOP)
        child.kill()


@contextmanager
def joined(task: list[str]) -> Iterator[Ranks]:
    """This process's place among the ranks that `run` started, if it is one. `task` is a stage and its arguments."""
    if not is_rank():
        yield ALONE
        return
    import torch.distributed

    meet(task)
    yield _ranks()
    _ranks().all_gather(None)  # A machine that left early would join this job again, in place of the next.
    torch.distributed.destroy_process_group()


def meet(task: list[str]) -> list[str]:
    """Join the other ranks. A rank that has no task gets the others'."""
    import torch.distributed

    if torch.distributed.is_initialized():
        return task
    if sys.platform == "linux":  # A rank must not outlive a launcher that was killed.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    ranks = _ranks()
    if machines() == 1:
        store: Any = torch.distributed.FileStore(os.environ[_MEETING], ranks.world_size)
        interface = _interface_toward("127.0.0.1")[0]
    else:
        store, interface = _meet_over_network(ranks)
    # By default each library listens wherever the host's name resolves to, which on Debian is 127.0.1.1.
    for library in ("GLOO", "NCCL"):
        os.environ.setdefault(f"{library}_SOCKET_IFNAME", interface)
    backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
    torch.distributed.init_process_group(
        backend, store=store, rank=ranks.rank, world_size=ranks.world_size, timeout=_PATIENCE
    )
    return next(filter(None, ranks.all_gather(task)), [])


def _ranks() -> Ranks:
    return Ranks(*(int(os.environ[key]) for key in ("RANK", "WORLD_SIZE", "LOCAL_RANK")))


def _meet_over_network(ranks: Ranks) -> tuple[Any, str]:
    """The first machine cannot trust its own name, so it uses the interface that leads to one of the others."""
    import torch.distributed

    if not (host := os.environ.get("PET_MASTER_ADDR")):
        raise BridgeError("PET_NNODES is set, so PET_MASTER_ADDR must name the first machine.")
    port, first = int(os.environ.get("PET_MASTER_PORT", "29500")), ranks.rank == ranks.local_rank
    try:
        store = torch.distributed.TCPStore(
            "127.0.0.1" if first else host, port, is_master=ranks.is_main, timeout=_PATIENCE, wait_for_workers=False
        )
    except RuntimeError as error:
        raise BridgeError(f"The machines cannot meet at {host}:{port}: {first_line(error)}") from error
    if first:
        return store, _interface_toward(store.get("address").decode())[0]
    interface, address = _interface_toward(host)
    store.set("address", address)
    return store, interface


def _interface_toward(host: str) -> tuple[str, str]:
    """The name and address of this machine's interface on the way to `host`."""
    import psutil

    family, *_, place = socket.getaddrinfo(host, 9, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect(place)  # This picks a route, and sends nothing.
        address = probe.getsockname()[0]
    return next(
        name for name, own in psutil.net_if_addrs().items() if any(one.address == address for one in own)
    ), address


def require_one_project(ranks: Ranks, fingerprint: str) -> None:
    """All ranks must be in one folder, with the same settings. None goes on before all have come here."""
    if ranks.world_size == 1:
        return
    with ExitStack() as stack:
        token = Path(stack.enter_context(NamedTemporaryFile(dir="data")).name).name if ranks.is_main else ""
        seen = ranks.all_gather(Path("data", ranks.all_gather(token)[0]).is_file() and fingerprint)
    if len(set(seen)) > 1:
        raise BridgeError("The machines see different files or settings. Run each in the project's one shared folder.")
