"""Few-shot tasks, drawn from folders of classes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.case import pinned
from bridgelib.adapter.anchors import Anchors
from bridgelib.adapter.arrays import unit_rows
from bridgelib.adapter.fewshot import Labelled
from bridgelib.adapter.head import FewShotHead
from bridgelib.adapter.transfer import transfer_scores
from bridgelib.backbones.encoder.settings import FeatureSettings
from bridgelib.backbones.encoder.spec import EncoderSpec
from bridgelib.backbones.encoder.text import TextEncoder
from bridgelib.backbones.encoder.vision import VisionEncoder
from bridgelib.core.runtime import Runtime
from bridgelib.data.class_names import readable_names
from bridgelib.inference.inputs import images_under

SHOTS = 16
_UNEQUAL_SHOTS = np.array([12, 12, 12, 12, 5, 3, 2, 1])
_CUT_SHARE = 0.15


@dataclass(frozen=True)
class Task:
    shots: Labelled
    anchors: np.ndarray
    scored: Labelled
    pool: Labelled  # Its labels serve only to skew it.

    @property
    def is_base(self) -> np.ndarray:
        return np.isin(np.arange(len(self.anchors)), self.shots.labels)

    def fitted(self, unlabelled: np.ndarray | None = None) -> FewShotHead:
        return FewShotHead.fit(self.shots.embeddings, self.shots.labels, self.anchors, unlabelled)

    def transfer(self, scores: np.ndarray) -> dict[str, float]:
        return {key: 100 * value for key, value in transfer_scores(scores, self.scored.labels, self.is_base).items()}

    def pools(self, strangers: np.ndarray, seed: int) -> dict[str, np.ndarray]:
        generator, pool, classes = np.random.default_rng(seed), self.pool.embeddings, len(self.anchors)
        cut = (generator.permutation(classes) < 2 * classes // 3)[self.pool.labels]
        strangers = generator.permutation(strangers)[: len(pool)]
        return {
            "a pool": pool,
            "a skewed pool": pool[~cut | (generator.random(len(pool)) < _CUT_SHARE)],
            "a pool of one image a class": generator.permutation(pool)[:classes],
            "a pool without the new classes": pool[self.is_base[self.pool.labels]],
            "a pool, half strangers": np.vstack([pool, strangers]),
            "a pool of strangers": strangers,
        }


@dataclass(frozen=True, eq=False)
class ClassSet:
    name: str
    images: Labelled
    anchors: np.ndarray

    @classmethod
    def encoded(cls, folder: Path, template: str, cache: Path) -> ClassSet:
        if not (kept := cache / f"{folder.name}.npz").exists():
            backbone, runtime = pinned("encoder", "siglip2-224"), Runtime.choose()
            classes = {own.name: images_under(own) for own in sorted(folder.iterdir()) if own.is_dir()}
            tower = VisionEncoder(EncoderSpec.of(backbone, FeatureSettings()), runtime)
            names = dict(zip(classes, readable_names(list(classes)), strict=True))
            np.savez(
                kept,
                embeddings=[image.pooled for image in tower.encode(path for own in classes.values() for path in own)],
                labels=np.repeat(np.arange(len(classes)), [len(own) for own in classes.values()]),
                anchors=Anchors.of(names, [template], backbone, TextEncoder(backbone, runtime).encode).vectors,
            )
        arrays = np.load(kept)
        images = Labelled(unit_rows("embeddings", arrays["embeddings"]), arrays["labels"])
        return cls(folder.name, images, unit_rows("anchors", arrays["anchors"]))

    def all_classes(self, shots: int, draws: int) -> Iterator[Task]:
        """Every class has shots, and all images past each class's first 16 are scored."""
        for ranks in map(self.images.ranks, range(draws)):
            yield Task(self.images[ranks < shots], self.anchors, self.images[ranks >= SHOTS], self.images[:0])

    def unequal(self, draws: int) -> Iterator[Task]:
        for draw in range(draws):
            generator = np.random.default_rng(draw)
            classes = np.sort(generator.permutation(len(self.anchors))[: len(_UNEQUAL_SHOTS)])
            ranks = (own := self.images.of_classes(classes)).ranks(draw)
            shots = own[ranks < generator.permutation(_UNEQUAL_SHOTS)[own.labels]]
            yield Task(shots, self.anchors[classes], own[ranks >= _UNEQUAL_SHOTS.max()], own[:0])

    def half_new(self, draws: int, shots: int = SHOTS) -> Iterator[Task]:
        """A random half of the classes has shots. Of the images past each class's first 16, half are the pool."""
        images, classes = self.images, len(self.anchors)
        middle = (SHOTS + np.bincount(images.labels)[images.labels]) // 2
        for draw in range(draws):
            ranks, is_base = images.ranks(draw), np.random.default_rng(draw).permutation(classes) < (classes + 1) // 2
            own, pool = images[(ranks < shots) & is_base[images.labels]], images[(ranks >= SHOTS) & (ranks < middle)]
            yield Task(own, self.anchors, images[ranks >= middle], pool)

    def strangers(self, sets: Sequence[ClassSet]) -> np.ndarray:
        return np.vstack([other.images.embeddings for other in sets if other is not self])
