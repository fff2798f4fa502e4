"""Scores among the classes that have shots: zero-shot's, the adapter's and the Gaussians', mixed."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bridgelib.adapter.calibration import USUAL_SHARPNESS, mixing_weights, zero_shot_scale
from bridgelib.adapter.fewshot import Labelled
from bridgelib.adapter.gaussians import Gaussians, Position
from bridgelib.adapter.novelty import Novelty
from bridgelib.adapter.ridge import USUAL, Ridge
from bridgelib.adapter.settings import AdapterSettings
from bridgelib.adapter.structured import StructuredAdapter

_MOST_HELD_OUT, _MOST_SCORES = 2000, 2_000_000  # shots to calibrate on, and those times the classes
_USUAL_RANK, _FOLDS = 8, 2  # of an adapter that is fitted by descent
_GROWTH_WITH_SHARPNESS = 0.75  # Where zero-shot is sharp, the classes lie apart, and one shot says more.
_DOUBT = 0.4  # of each weight, as a share of its usual size


class Mix(NamedTuple):
    """The terms' weights before any shot is held out."""

    zero_shot: float  # over the shots a class
    adapter: float  # in units of `Ridge.unit`
    gaussians: float  # for each doubling of the shots


MIX = Mix(zero_shot=0.3, adapter=34.0, gaussians=1.5)  # chosen by benchmarks/constants.py

# Rows of the shots, to the adapter's scores at each from a fit without it.
type HeldOutScores = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Taught:
    anchors: np.ndarray  # [classes, dim], unit
    adapter: StructuredAdapter
    gaussians: Gaussians
    novelty: Novelty
    weights: np.ndarray  # of the three terms
    temperature: float  # zero-shot's
    sharpness: float

    @classmethod
    def fit(
        cls, shots: Labelled, anchors: np.ndarray, settings: AdapterSettings, seed: int
    ) -> tuple[Taught, Callable[[np.ndarray], np.ndarray]]:
        """The model, and a function from rows of the shots to their logits when each is held out.

        Both number the classes that have shots from 0. Only a shot whose class has another can be held out.
        """
        classes, labels = np.unique(shots.labels, return_inverse=True)
        rows = shots.even_sample(min(_MOST_HELD_OUT, _MOST_SCORES // len(classes)), seed)
        rivals = classes if len(classes) > 1 else np.arange(len(anchors))
        temperature, sharpness = zero_shot_scale(
            shots.embeddings[rows] @ anchors[rivals].T, np.searchsorted(rivals, shots.labels[rows])
        )
        shots, anchors = Labelled(shots.embeddings, labels), anchors[classes]
        gaussians = Gaussians.fit(shots)
        adapter, held_out_scores, unit = _fit_adapter(shots, anchors, settings, seed)

        def held_out_terms(rows: np.ndarray) -> np.ndarray:
            own = shots[rows]
            return _terms(own.embeddings @ anchors.T, held_out_scores(rows), gaussians.left_out(own).distances)

        each = len(labels) / len(classes)
        adapter_weight = MIX.adapter * (sharpness / USUAL_SHARPNESS) ** _GROWTH_WITH_SHARPNESS / unit
        usual = np.array([MIX.zero_shot / each / temperature, adapter_weight, MIX.gaussians * np.log2(each)])
        doubts = _DOUBT * np.array([1 / temperature, adapter_weight, MIX.gaussians + usual[2]])
        checkable = rows[gaussians.counts[labels[rows]] > 1]
        weights = mixing_weights(held_out_terms(checkable), labels[checkable], usual, doubts)
        novelty = Novelty.fit(gaussians, shots, shots[rows], sharpness)
        model = cls(anchors, adapter, gaussians, novelty, weights, temperature, sharpness)
        return model, lambda rows: held_out_terms(rows) @ weights

    def logits(self, rows: np.ndarray, position: Position) -> np.ndarray:
        """[rows, classes]"""
        return _terms(rows @ self.anchors.T, rows @ self.readers.T, position.distances) @ self.weights

    @cached_property
    def readers(self) -> np.ndarray:
        return self.adapter.readers(self.anchors)


def _terms(zero_shot: np.ndarray, adapted: np.ndarray, distances: np.ndarray) -> np.ndarray:
    return np.stack([zero_shot, adapted, -distances], -1)


def _fit_adapter(
    shots: Labelled, anchors: np.ndarray, settings: AdapterSettings, seed: int
) -> tuple[StructuredAdapter, HeldOutScores, float]:
    """Also the size of a difference in its scores."""
    ridge = Ridge(shots.embeddings, shots.labels, anchors)
    if not settings.tuned and len(anchors) > 1:
        return *_descended(shots, anchors, settings, seed), ridge.unit
    # The mix is fitted on held-out shots, so a search for this map's own settings, as in `tuned`, adds nothing.
    adapter = StructuredAdapter.of_factors(
        *ridge.factors(USUAL, settings.rank), ridge.unit / MIX.adapter, asdict(USUAL)
    )
    # A lower rank keeps only the part of each move that lies along U's columns, which are then orthonormal.
    u, capped = adapter.weights["U"], adapter.rank < len(anchors)

    def held_out_scores(rows: np.ndarray) -> np.ndarray:
        moves = ridge.left_out_moves(USUAL, rows)
        return (shots.embeddings[rows] + (moves @ u @ u.T if capped else moves)) @ anchors.T

    return adapter, held_out_scores, ridge.unit


def _descended(
    shots: Labelled, anchors: np.ndarray, settings: AdapterSettings, seed: int
) -> tuple[StructuredAdapter, HeldOutScores]:
    def fitted(own: Labelled) -> StructuredAdapter:
        rank = _USUAL_RANK if settings.rank is None else settings.rank
        adapter = StructuredAdapter(anchors.shape[1], rank=rank, weight_decay=settings.weight_decay)
        return adapter.fit(own.embeddings, own.labels, anchors, epochs=settings.epochs, lr=settings.lr, seed=seed)

    # A class's only shot is in no fold, and so in every fit.
    folds = np.where(np.bincount(shots.labels)[shots.labels] > 1, shots.ranks(seed) % _FOLDS, -1)
    readers = [fitted(shots[folds != fold]).readers(anchors) for fold in range(folds.max() + 1)]

    def held_out_scores(rows: np.ndarray) -> np.ndarray:
        scores = np.empty((len(rows), len(anchors)))
        for fold, own in enumerate(readers):
            scores[folds[rows] == fold] = shots.embeddings[rows[folds[rows] == fold]] @ own.T
        return scores

    return fitted(shots), held_out_scores
