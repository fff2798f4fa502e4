"""What runs in each side's own process."""

import resource
import sys
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch

from benchmarks.case import Bench, Work
from bridgelib.core.linear import FrozenLinear
from bridgelib.core.runtime import take_over_process
from bridgelib.data.demo.scenes import draw_scenes
from bridgelib.data.features.extraction import extract
from bridgelib.data.prepare import prepare_path
from bridgelib.data.settings import DataSettings


@dataclass(frozen=True)
class Result:
    rate: float
    flop_a_second: float
    gigabytes: float


def measure(side: Callable[[Bench], Work], bench: Bench) -> Result:
    work = side(bench)
    seconds = _fastest(work.run, work.repeats)
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    peak *= 1 if sys.platform == "darwin" else 1024
    return Result(work.items / seconds, work.flop / seconds, peak / 1e9)


def prepare(bench: Bench, captions: Path | None) -> None:
    prepared = prepare_path(
        "captions",
        captions or draw_scenes(bench.folder / "demo", 0),
        DataSettings(limit=512),
        bench.folder / "unpacked",
    )
    prepared.corpus.save(bench.folder / "corpus")
    (bench.folder / "images").symlink_to(Path(prepared.source.root))
    extract(
        bench.images(256),
        bench.encoder,
        take_over_process(),
        bench.folder / "features",
        bench.folder / "pool",
        patches=True,
    )


def matrix_product_limit() -> float:
    """FLOP a second, in one large product with packed weights."""
    runtime = take_over_process()
    inputs, weight = torch.randn(2, 2048, 2048, dtype=runtime.dtype, device=runtime.device)
    linear = FrozenLinear(weight)
    return 2 * 2048**3 / _fastest(lambda: linear(inputs), 20)


def _fastest(run: Callable[[], object], repeats: int) -> float:
    def finished() -> None:
        run()
        if torch.accelerator.is_available():
            torch.accelerator.synchronize()

    return min(timeit.repeat(finished, "gc.enable()", number=1, repeat=repeats))
