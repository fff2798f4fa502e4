"""Classify images with a fitted bundle, among its own classes or new ones."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from bridgelib.adapter.algebra import softmax
from bridgelib.adapter.anchors import Anchors
from bridgelib.adapter.head import FewShotHead
from bridgelib.adapter.settings import AnchorSettings
from bridgelib.backbones.encoder.text import TextEncoder
from bridgelib.backbones.encoder.vision import VisionEncoder
from bridgelib.core.errors import BridgeError, require_at_least
from bridgelib.core.runtime import Runtime
from bridgelib.core.settings import RuntimeSettings
from bridgelib.data.class_names import matching_labels, readable_names
from bridgelib.data.fingerprints import Fingerprints
from bridgelib.data.settings import DataSettings
from bridgelib.inference.classifier_files import ClassifierBundle
from bridgelib.inference.inputs import Images, each_image

type PathLike = str | os.PathLike[str]
_REMEMBERED_NAMES = 2048  # A server's clients can name new classes without end.


@dataclass(frozen=True)
class Prediction:
    label: str
    score: float  # a probability, among the classes that were offered
    top: list[tuple[str, float]]  # the best labels with their scores, best first
    # A bundle from 0.1.0 kept no shots, and gives None for both.
    novelty: float | None = None  # higher is less like any shot
    unlike_any_shot: bool | None = None

    def novelty_fields(self) -> dict[str, float | bool | None]:
        """For a line of JSON or a row of a table."""
        return {} if self.novelty is None else {"novelty": self.novelty, "unlike_any_shot": self.unlike_any_shot}

    def fields(self, top_k: int = 1) -> dict[str, Any]:
        """As `bridgelib classify --json` prints them."""
        top = {"top": [{"label": label, "score": score} for label, score in self.top]} if top_k > 1 else {}
        return {"label": self.label, "score": self.score} | top | self.novelty_fields()


def listed_classes(text: str) -> list[str]:
    """From "cat, dog"."""
    return [name.strip() for name in text.split(",") if name.strip()]


class Classifier:
    def __init__(self, bundle: ClassifierBundle, runtime: Runtime) -> None:
        bundle.anchors.require_encoder(bundle.encoder.backbone)
        self.bundle, self._runtime = bundle, runtime
        self.encoder = VisionEncoder(bundle.encoder, runtime)
        self._new_vectors: dict[str, np.ndarray] = {}  # the most recently used come last

    @classmethod
    def load(cls, folder: PathLike, *, device: str = "auto", precision: str = "auto") -> Classifier:
        return cls(ClassifierBundle.load(Path(folder)), Runtime.choose(RuntimeSettings(device, precision)))

    @classmethod
    def fit(
        cls,
        source: PathLike,
        unlabelled: PathLike | None = None,
        *,
        templates: Sequence[str] | None = None,
        encoder: str | None = None,
        seed: int = 0,
        device: str = "auto",
        precision: str = "auto",
    ) -> Classifier:
        """From folders or tables, as data.classes and data.unlabelled take. `encoder` is as in params.yaml."""
        from bridgelib.inference.classifier_fitting import fit_bundle  # Only a fit needs the readers.

        pool = None if unlabelled is None else os.fspath(unlabelled)
        data = DataSettings(captions=None, classes=os.path.abspath(os.path.expanduser(source)), unlabelled=pool)
        names = AnchorSettings() if templates is None else AnchorSettings(list(templates))
        runtime = Runtime.choose(RuntimeSettings(device, precision))
        return cls(fit_bundle(data, names, encoder, runtime, seed), runtime)

    def save(self, folder: PathLike) -> None:
        self.bundle.save(Path(folder))

    def add(self, label: str, images: Images = ()) -> Classifier:
        """Learn more photos of a class, or a new class, which may have none. Returns this classifier."""
        head, anchors = self.bundle.head, self.bundle.anchors
        if not isinstance(label, str) or not label.strip():
            raise BridgeError(f"label is {label!r}; expected a class's name.")
        (name,) = readable_names([label := label.strip()])
        label, sources = matching_labels({label: name}, anchors.names).get(label, label), list(each_image(images))
        shots = [image.pooled for image in self.encoder.encode(sources, steady=True)]
        if not shots and (label in anchors.names or not isinstance(images, list | tuple) or images):
            raise BridgeError(f'There are no images to add to "{label}".')
        new = None if label in anchors.names else self._vectors_of([label])
        if new is not None:
            anchors = replace(anchors, vectors=np.vstack([anchors.vectors, new]), names=anchors.names | {label: name})
        head = head.extended(shots, [anchors.labels.index(label)] * len(shots), new)
        added = f"\nAdded since then: {len(shots):,} images{' and a class' * (new is not None)}.\n"
        card, learned = self.bundle.card + added, self.bundle.fingerprints | Fingerprints.of_sources(sources)
        self.bundle = replace(self.bundle, model=head, anchors=anchors, card=card, fingerprints=learned)
        return self

    def classify(self, images: Images, classes: Sequence[str] | None = None, *, top_k: int = 1) -> list[Prediction]:
        """A prediction for each image, and for each one in a folder. `classes` may hold new names."""
        return list(self.stream(images, classes, top_k=top_k))

    def stream(self, images: Images, classes: Sequence[str] | None = None, *, top_k: int = 1) -> Iterator[Prediction]:
        """As `classify`, holding one batch at a time."""
        require_at_least("top_k", top_k, 1)
        if classes is not None and (
            isinstance(classes, str)
            or not len(classes)
            or not all(isinstance(name, str) and name.strip() for name in classes)
        ):
            raise BridgeError(f"classes is {classes!r}; expected a list of names.")
        model, own = self.bundle.model, self.bundle.anchors.labels
        labels = own if classes is None else list(dict.fromkeys(classes))
        places = {label: place for place, label in enumerate(dict.fromkeys(own + labels))}
        vectors, offered = self._vectors_of(list(places)), [places[label] for label in labels]
        for image in self.encoder.encode(each_image(images)):
            novelty = flagged = None
            if isinstance(model, FewShotHead):
                logits = model.log_probabilities(image.pooled, vectors[len(own) :])[offered]
                novelty = float(model.novelty(image.pooled))
                flagged = novelty > model.novelty_threshold
            else:
                logits = model.scores(image.pooled, vectors[offered]) / model.temperature
            scores = softmax(logits[None])[0]
            top = [(labels[index], float(scores[index])) for index in np.argsort(-logits, kind="stable")[:top_k]]
            yield Prediction(*top[0], top, novelty, flagged)

    def _vectors_of(self, labels: list[str]) -> np.ndarray:
        own, remembered = self.bundle.anchors, self._new_vectors
        vectors = dict(zip(own.labels, own.vectors, strict=True))
        others = [label for label in labels if label not in vectors]
        vectors |= {label: remembered.pop(label) for label in others if label in remembered}
        if new := [label for label in others if label not in vectors]:
            names = dict(zip(new, readable_names(new), strict=True))
            anchors = Anchors.of(names, own.templates, own.encoder, self._text_encoder.encode)
            vectors.update(zip(new, map(np.copy, anchors.vectors), strict=True))
        remembered |= {label: vectors[label] for label in others}
        self._new_vectors = dict(list(remembered.items())[-_REMEMBERED_NAMES:])
        return np.stack([vectors[label] for label in labels])

    @cached_property
    def _text_encoder(self) -> TextEncoder:
        if self.bundle.pack:
            self.bundle.pack.require_text_tower()
        return TextEncoder(self.encoder.spec.backbone, self._runtime)
