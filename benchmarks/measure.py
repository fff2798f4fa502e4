"""What runs in each side's own process."""

import resource
import sys
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch

from benchmarks.case import Bench, Work
from bridgelib.backbones.encoder.settings import FeatureSettings
from bridgelib.backbones.encoder.spec import EncoderSpec
from bridgelib.backbones.language.model import LanguageModel
from bridgelib.backbones.pinning import Backbone
from bridgelib.captioning.connectors.mlp import Connector
from bridgelib.captioning.connectors.paired import PairedConnector
from bridgelib.captioning.model import CaptionModel
from bridgelib.captioning.settings import ConnectorSettings, DecodeSettings, PromptSettings
from bridgelib.core.linear import FrozenLinear
from bridgelib.core.runtime import take_over_process
from bridgelib.data.demo.scenes import draw_scenes
from bridgelib.data.features.extraction import extract
from bridgelib.data.prepare import prepare_path
from bridgelib.data.settings import DataSettings
from bridgelib.inference.captioner import Captioner

_CAPTION_TOKENS = 20  # A model that was not trained for its connector never ends a caption.


@dataclass(frozen=True)
class Result:
    rate: float
    flop_a_second: float
    gigabytes: float
    cider: float | None


def measure(side: Callable[[Bench], Work], bench: Bench) -> Result:
    work = side(bench)
    seconds = _fastest(work.run, work.repeats)
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    peak *= 1 if sys.platform == "darwin" else 1024
    return Result(work.items / seconds, work.flop / seconds, peak / 1e9, work.cider() if work.cider else None)


def prepare(bench: Bench, captions: Path | None) -> None:
    prepared = prepare_path(
        "captions",
        captions or draw_scenes(bench.folder / "demo", 0),
        DataSettings(limit=max(1000, bench.few(512))),
        bench.folder / "unpacked",
    )
    prepared.corpus.save(bench.folder / "corpus")
    (bench.folder / "images").symlink_to(Path(prepared.source.root))


def encode(bench: Bench) -> None:
    runtime = take_over_process(bench.settings)
    extract(bench.encoded, bench.encoder, runtime, bench.folder / "features", bench.folder / "pool", patches=True)


def with_other_models(bench: Bench, encoder: str | None, lm_name: str | None) -> Path:
    """The bundle, paired with other models. It keeps the weights that still fit, and the others are random."""
    source = CaptionModel.load(bench.bundle, LanguageModel.load(bench.lm, bench.runtime))
    spec = EncoderSpec.of(Backbone.pin(encoder), FeatureSettings(square=True)) if encoder else bench.encoder
    lm = LanguageModel.load(Backbone.pin(lm_name) if lm_name else bench.lm, bench.runtime, trust_remote_code=True)
    connector = source.connector
    if lm.width != source.lm.width:
        connector = Connector.sized(spec.width, lm.width, 1.0, ConnectorSettings())
    model = CaptionModel.start(PairedConnector(connector, spec, lm.backbone, source.paired.keep), lm, PromptSettings())
    if model.offsets.shape == source.offsets.shape:
        model.offsets = source.offsets
    Captioner.write(bench.folder / "bundle", model, DecodeSettings(max_tokens=_CAPTION_TOKENS), low=False)
    return bench.folder / "bundle"


def matrix_product_limit(bench: Bench) -> float:
    """FLOP a second, in one large product with packed weights."""
    runtime = take_over_process(bench.settings)
    inputs, weight = torch.randn(2, 2048, 2048, dtype=runtime.dtype, device=runtime.device)
    linear = FrozenLinear(weight)
    return 2 * 2048**3 / _fastest(lambda: linear(inputs), 20)


def _fastest(run: Callable[[], object], repeats: int) -> float:
    def finished() -> None:
        run()
        if torch.accelerator.is_available():
            torch.accelerator.synchronize()

    return min(timeit.repeat(finished, "gc.enable()", number=1, repeat=repeats))
