"""What a benchmark is made of."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import yaml

from bridgelib.backbones.encoder.spec import EncoderSpec
from bridgelib.backbones.pinning import Backbone
from bridgelib.captioning.connectors.paired import PairedConnector
from bridgelib.captioning.files import CONNECTOR_FILE
from bridgelib.core.runtime import Runtime
from bridgelib.core.settings import RuntimeSettings
from bridgelib.data.corpus import Corpus, TextRow


@dataclass(frozen=True)
class Work:
    """Ready to be timed: models are loaded and warm."""

    run: Callable[[], object]
    items: int
    flop: float = 0.0  # in the frozen models' bf16 or fp32 matrix products
    repeats: int = 1  # the fastest counts
    cider: Callable[[], float] | None = None  # of the model that `run` trains


@dataclass(frozen=True)
class Bench:
    """The images and models that all cases share."""

    folder: Path
    bundle: Path
    settings: RuntimeSettings = field(default_factory=RuntimeSettings)
    share: float = 1.0  # of the usual number of images, for slow models

    @property
    def runtime(self) -> Runtime:
        return Runtime.choose(self.settings)

    def few(self, count: int) -> int:
        return max(2, round(count * self.share))

    @cached_property
    def corpus(self) -> Corpus:
        return Corpus.load(self.folder / "corpus")

    def images(self, count: int) -> dict[str, Path]:
        train = [image for image in self.corpus.images if image.split == "train"]
        return {image.hash: self.folder / "images" / image.file for image in train[:count]}

    @property
    def encoded(self) -> dict[str, Path]:
        """The images whose features are in the folder `features`."""
        return self.images(self.few(256))

    def texts(self, images: int, each: int) -> list[TextRow]:
        return [
            row for image in self.images(images) for row in [r for r in self.corpus.texts if r.hash == image][:each]
        ]

    @cached_property
    def encoder(self) -> EncoderSpec:
        return PairedConnector.load(self.bundle / CONNECTOR_FILE).encoder

    @cached_property
    def lm(self) -> Backbone:
        return PairedConnector.load(self.bundle / CONNECTOR_FILE).lm


def pinned(group: str, name: str) -> Backbone:
    preset = yaml.safe_load(Path("conf", group, f"{name}.yaml").read_bytes())
    return Backbone.pin(preset["id"], preset["revision"])


@dataclass(frozen=True)
class Case:
    title: str
    unit: str
    baseline: Callable[[Bench], Work]
    ours: Callable[[Bench], Work]
