"""Classify images with a fitted bundle, among its own classes or new ones."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from bridgelib.adapter.anchors import Anchors
from bridgelib.adapter.structured import StructuredAdapter
from bridgelib.backbones.encoder.spec import EncoderSpec
from bridgelib.backbones.encoder.text import TextEncoder
from bridgelib.backbones.encoder.vision import VisionEncoder
from bridgelib.core.errors import BridgeError, require_at_least
from bridgelib.core.runtime import Runtime
from bridgelib.core.settings import RuntimeSettings
from bridgelib.data.class_names import readable_names
from bridgelib.inference.classifier_files import read_classifier
from bridgelib.inference.inputs import Images, each_image


@dataclass(frozen=True)
class Prediction:
    label: str
    score: float  # a probability, among the classes that were offered
    top: list[tuple[str, float]]  # the best labels with their scores, best first


class Classifier:
    def __init__(self, adapter: StructuredAdapter, anchors: Anchors, encoder: EncoderSpec, runtime: Runtime) -> None:
        anchors.require_encoder(encoder.backbone)
        self.adapter, self.anchors, self._runtime = adapter, anchors, runtime
        self.encoder = VisionEncoder(encoder, runtime)
        self._vectors = dict(zip(anchors.labels, anchors.vectors, strict=True))

    @classmethod
    def load(cls, folder: str | os.PathLike[str], *, device: str = "auto", precision: str = "auto") -> "Classifier":
        return cls(*read_classifier(Path(folder)), Runtime.choose(RuntimeSettings(device, precision)))

    def classify(self, images: Images, classes: Sequence[str] | None = None, *, top_k: int = 1) -> list[Prediction]:
        """A prediction for each path or PIL image, and for each image in a folder. `classes` may hold new names."""
        return list(self.stream(images, classes, top_k=top_k))

    def stream(self, images: Images, classes: Sequence[str] | None = None, *, top_k: int = 1) -> Iterator[Prediction]:
        """As `classify`, holding one batch at a time."""
        require_at_least("top_k", top_k, 1)
        if classes is not None and (
            isinstance(classes, str) or not classes or not all(name.strip() for name in classes)
        ):
            raise BridgeError(f"classes is {classes!r}; expected a list of names.")
        labels = self.anchors.labels if classes is None else list(dict.fromkeys(classes))
        vectors = self._vectors_of(labels)
        for image in self.encoder.encode(each_image(images)):
            scores = self.adapter.scores(image.pooled, vectors)
            odds = np.exp((scores - scores.max()) / self.adapter.temperature)
            top = [
                (labels[index], float(odds[index] / odds.sum())) for index in np.argsort(-scores, kind="stable")[:top_k]
            ]
            yield Prediction(*top[0], top)

    def _vectors_of(self, labels: list[str]) -> np.ndarray:
        if new := [label for label in labels if label not in self._vectors]:
            names = dict(zip(new, readable_names(new), strict=True))
            anchors = Anchors.of(names, self.anchors.templates, self.anchors.encoder, self._text_encoder.encode)
            self._vectors.update(zip(new, anchors.vectors, strict=True))
        return np.stack([self._vectors[label] for label in labels])

    @cached_property
    def _text_encoder(self) -> TextEncoder:
        return TextEncoder(self.encoder.spec.backbone, self._runtime)
