"""FewShotHead: a classifier on frozen embeddings, from class names, a few labelled images and any unlabelled ones."""

import os
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from bridgelib.adapter.algebra import log_sum_exp
from bridgelib.adapter.arrays import answered_in_parts, checked_shots, matrix, require_whole, unit_rows
from bridgelib.adapter.fewshot import Labelled
from bridgelib.adapter.gate import gated
from bridgelib.adapter.pool import Pool, sampled
from bridgelib.adapter.settings import AdapterSettings
from bridgelib.adapter.storage import restored, stored
from bridgelib.adapter.strangers import Membership
from bridgelib.adapter.structured import StructuredAdapter
from bridgelib.adapter.taught import Taught
from bridgelib.core.formats import Format
from bridgelib.data.class_names import require_few_classes

FORMAT = Format("few-shot head", 2)  # A safetensors file of version 1 would need no digest.
_SHOTS_BESIDE_THE_POOL = 1000  # that say how well an image of this kind fits its best name


@dataclass(frozen=True, eq=False, repr=False)
class FewShotHead:
    """It keeps the embeddings that it was fitted on, so that it can be fitted again with more."""

    anchors: np.ndarray  # [classes, dim], unit
    shots: Labelled
    unlabelled: np.ndarray  # [images, dim], unit
    taught: Taught
    pool: Pool | None
    settings: AdapterSettings
    seed: int

    @classmethod
    def fit(
        cls,
        embeddings: ArrayLike,
        labels: ArrayLike,
        anchors: ArrayLike,
        unlabelled: ArrayLike | None = None,
        seed: int = 0,
        *,
        settings: AdapterSettings | None = None,
    ) -> FewShotHead:
        """Labels index the anchors. An anchor that no label names is a class without shots."""
        require_whole("seed", seed, 0)
        require_few_classes("anchors", len(matrix("anchors", anchors, None)))
        rows, indices, anchors = checked_shots(embeddings, labels, anchors, None)
        shots, settings = Labelled(rows, indices).without_repeats(), settings or AdapterSettings()
        pool = sampled(_optional_rows("unlabelled", unlabelled, rows.shape[1]), len(anchors), seed)
        head = cls(anchors, shots, pool, Taught.fit(shots, anchors, settings, seed)[0], None, settings, int(seed))
        return replace(head, pool=head._fit_pool()) if len(pool) else head

    def extended(
        self,
        embeddings: ArrayLike | None = None,
        labels: ArrayLike = (),
        new_anchors: ArrayLike | None = None,
    ) -> FewShotHead:
        """A head fitted on this one's shots and these too. Labels index its anchors, and then the new ones."""
        return self.fit(
            np.vstack([self.shots.embeddings, _optional_rows("embeddings", embeddings, self.dim)]),
            np.append(self.shots.labels, labels),
            np.vstack([self.anchors, _optional_rows("new_anchors", new_anchors, self.dim)]),
            self.unlabelled,
            self.seed,
            settings=self.settings,
        )

    def probabilities(self, embeddings: ArrayLike, new_anchors: ArrayLike | None = None) -> np.ndarray:
        """[rows, anchors + new anchors]. Here and below, one vector in gives one row's answer out."""
        logs = self.log_probabilities(embeddings, new_anchors)
        return np.exp(logs, out=logs)

    def log_probabilities(self, embeddings: ArrayLike, new_anchors: ArrayLike | None = None) -> np.ndarray:
        later = _optional_rows("new_anchors", new_anchors, self.dim)
        return answered_in_parts(
            embeddings, self.dim, len(self.anchors) + len(later), lambda rows: self._log_probabilities(rows, later)
        )

    def novelty(self, embeddings: ArrayLike) -> np.ndarray:
        """[rows]. Higher is less like any shot: 0 is usual for a known class, and 1 a standard deviation more."""
        gaussians = self.taught.gaussians
        return answered_in_parts(
            embeddings,
            self.dim,
            len(self.anchors),
            lambda rows: self.taught.novelty.scores(gaussians.position(gaussians.whitening(rows))),
        )

    @property
    def novelty_threshold(self) -> float:
        """An image above it is unlike any shot. About 5% of the taught classes' own images are."""
        return self.taught.novelty.threshold

    @property
    def adapter(self) -> StructuredAdapter:
        return self.taught.adapter

    @property
    def dim(self) -> int:
        return int(self.anchors.shape[1])

    @cached_property
    def counts(self) -> np.ndarray:
        """Each class's shots."""
        return np.bincount(self.shots.labels, minlength=len(self.anchors))

    def save(self, path: str | os.PathLike[str]) -> None:
        FORMAT.save_arrays(Path(path), *stored(self))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> FewShotHead:
        return restored(cls, *FORMAT.load_arrays(Path(path)))

    def _log_probabilities(self, rows: np.ndarray, later: np.ndarray) -> np.ndarray:
        whitened, named = self.taught.gaussians.whitening(rows), len(self.anchors)
        new = np.vstack([self.anchors[self.counts == 0], later])
        logs = gated(self.taught, rows, self.taught.gaussians.position(whitened), new)
        logs[:, np.argsort(self.counts == 0, kind="stable")] = logs[:, :named].copy()
        if self.pool:  # It knows nothing of classes that are named later, so they keep their share.
            logs[:, :named] = log_sum_exp(logs[:, :named]) + self.pool.refined(whitened, logs[:, :named])
        return logs

    def _fit_pool(self) -> Pool:
        whiten, some = self.taught.gaussians.whitening, self.shots.even_sample(_SHOTS_BESIDE_THE_POOL, self.seed)
        return Pool.fit(
            Labelled(whiten(self.shots.embeddings), self.shots.labels),
            whiten(self.unlabelled),
            self.log_probabilities(self.unlabelled).astype(np.float32),
            Membership.of(self.taught, self.shots.embeddings[some], self.unlabelled, self.anchors),
        )


def _optional_rows(name: str, values: ArrayLike | None, dim: int) -> np.ndarray:
    if values is None or (isinstance(values, list | tuple) and not values):
        return np.empty((0, dim), np.float32)
    return unit_rows(name, matrix(name, values, dim))
