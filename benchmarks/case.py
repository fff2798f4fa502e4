"""What a benchmark is made of."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import yaml

from bridgelib.backbones.encoder.settings import FeatureSettings
from bridgelib.backbones.encoder.spec import EncoderSpec
from bridgelib.backbones.pinning import Backbone
from bridgelib.data.corpus import Corpus, TextRow


@dataclass(frozen=True)
class Work:
    """Ready to be timed: models are loaded and warm."""

    run: Callable[[], object]
    items: int
    flop: float = 0.0  # in the frozen models' bf16 or fp32 matrix products
    repeats: int = 1  # the fastest counts


@dataclass(frozen=True)
class Bench:
    """The images and models that all cases share."""

    folder: Path
    bundle: Path

    @cached_property
    def corpus(self) -> Corpus:
        return Corpus.load(self.folder / "corpus")

    def images(self, count: int) -> dict[str, Path]:
        train = [image for image in self.corpus.images if image.split == "train"]
        return {image.hash: self.folder / "images" / image.file for image in train[:count]}

    def texts(self, images: int, each: int) -> list[TextRow]:
        return [
            row for image in self.images(images) for row in [r for r in self.corpus.texts if r.hash == image][:each]
        ]

    @cached_property
    def encoder(self) -> EncoderSpec:
        return EncoderSpec.of(_pinned("encoder", "siglip2-224"), FeatureSettings())

    @cached_property
    def lm(self) -> Backbone:
        return _pinned("lm", "smollm2-135m")


def _pinned(group: str, name: str) -> Backbone:
    preset = yaml.safe_load(Path("conf", group, f"{name}.yaml").read_bytes())
    return Backbone.pin(preset["id"], preset["revision"])


@dataclass(frozen=True)
class Case:
    title: str
    unit: str
    baseline: Callable[[Bench], Work]
    ours: Callable[[Bench], Work]
