"""Run a stage in several processes, through torchrun. It reads its own options from PET_* variables."""

import ctypes
import logging
import os
import signal
import sys
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path
from tempfile import NamedTemporaryFile

from bridgelib.core.distributed import ALONE, Ranks
from bridgelib.core.errors import BridgeError
from bridgelib.pipeline.machine import cores

# Ranks may wait this long for a slower one. One that has died closes its connections, and is noticed at once.
_PATIENCE = timedelta(days=1)
_PR_SET_PDEATHSIG = 1  # from Linux's prctl.h


def under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def spans_machines() -> bool:
    return os.environ.get("PET_NNODES", "1") != "1"


def ranks() -> Ranks:
    return Ranks(*(int(os.environ[key]) for key in ("RANK", "WORLD_SIZE", "LOCAL_RANK"))) if under_torchrun() else ALONE


def run(stage: str, processes: int) -> None:
    """Start this same command again, as `processes` ranks on this machine, and wait for them."""
    from torch.distributed.elastic.multiprocessing import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
    from torch.distributed.run import main as torchrun

    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, cores() // processes)))
    os.environ.setdefault("PET_RDZV_CONF", f"timeout={_PATIENCE.total_seconds():.0f}")
    alone = [] if spans_machines() else ["--standalone", "--local-addr=127.0.0.1"]
    if alone and sys.platform == "linux":
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    logging.disable(logging.ERROR)  # The ranks say for themselves what went wrong.
    try:
        torchrun([*alone, f"--nproc-per-node={processes}", "--module", "--", f"stages.{stage}", *sys.argv[1:]])
    except ChildFailedError as error:
        killed = [rank for rank, failure in error.failures.items() if failure.exitcode == -signal.SIGKILL]
        cause = f"Rank {killed[0]} was killed, as when memory runs out. " if killed else ""
        sys.exit(f"{stage}: {cause}The job has stopped. Run it again to resume, with any runtime.processes.")
    except SignalException as error:
        sys.exit(128 + error.sigval)


def meet(task: list[str]) -> list[str]:
    """Join the other ranks. `task` is a stage and its arguments; a rank that has none gets the others'."""
    import torch.distributed

    if torch.distributed.is_initialized():
        return task
    if sys.platform == "linux":  # A rank has a session of its own, and would outlive a killed torchrun.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
    torch.distributed.init_process_group(backend, timeout=_PATIENCE)
    return next(filter(None, ranks().all_gather(task)), [])


def leave() -> None:
    import torch.distributed

    torch.distributed.destroy_process_group()


def require_one_project(ranks: Ranks, fingerprint: str) -> None:
    """All ranks must be in one folder, with the same settings. None goes on before all have come here."""
    if ranks.world_size == 1:
        return
    with ExitStack() as stack:
        token = Path(stack.enter_context(NamedTemporaryFile(dir="data")).name).name if ranks.is_main else ""
        seen = ranks.all_gather(Path("data", ranks.all_gather(token)[0]).is_file() and fingerprint)
    if len(set(seen)) > 1:
        raise BridgeError("The machines see different files or settings. Run each in the project's one shared folder.")
