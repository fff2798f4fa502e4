"""Choose the closed-form fit's settings from the shots alone, holding out images and whole classes."""

from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from itertools import product

import numpy as np

from bridgelib.adapter.fewshot import Labelled
from bridgelib.adapter.ridge import USUAL, Ridge, Tuning
from bridgelib.adapter.transfer import class_folds, merit, transfer_scores

_ZERO_SHOT = Tuning(0.0, USUAL.boost, USUAL.ridge)
_RIDGES = (0.1, 0.4, 1.6)
_CANDIDATES = [
    Tuning(strength, USUAL.boost * factor, ridge)
    for strength, factor, ridge in product((0.5, 1.0), (0.5, 0.75, 1, 1.3, 1.7), _RIDGES)
]
_ROUNDS = 3
# Of shots against classes. Past this, the settings are chosen on a sample, so that the time stays bounded.
_MOST_SCORES, _CLASSES_SAMPLED = 2_000_000, 100
_PRIOR = 0.3  # the weight of a setting's distance from the usual one
_LEAST_GAIN = 0.1  # over zero-shot, in shots put right
_SOFTNESS = 0.0125  # of a near tie, in units of `Ridge.unit`
_TEMPERATURES = np.geomspace(0.01, 1, 21)  # in units of `Ridge.unit`


def tune(
    shots: np.ndarray, labels: np.ndarray, anchors: np.ndarray, *, seed: int, rank: int | None
) -> tuple[np.ndarray, np.ndarray, float, dict[str, float]]:
    """U, V, the temperature, and the settings that were chosen."""
    everything, fit = Labelled(shots, labels), Ridge(shots, labels, anchors)
    if len(shots) * len(anchors) <= _MOST_SCORES:
        tuning = _chosen(fit, shots, labels, anchors, seed)
    else:
        classes = np.sort(np.random.default_rng(seed).permutation(np.unique(labels))[:_CLASSES_SAMPLED])
        some = everything.of_classes(classes)
        some = some[some.even_sample(_MOST_SCORES // len(classes), seed)]
        sample = some.embeddings, some.labels, anchors[classes]
        tuning = _chosen(Ridge(*sample), *sample, seed)

    rows = everything.even_sample(max(1, _MOST_SCORES // len(anchors)), seed)
    checkable = np.bincount(labels)[labels[rows]] > 1
    held_out = (shots[rows] + checkable[:, None] * fit.left_out_moves(tuning, rows)) @ anchors.T
    return *fit.factors(tuning, rank), _calibrated(held_out, labels[rows], fit.unit), asdict(tuning)


def _chosen(fit: Ridge, shots: np.ndarray, labels: np.ndarray, anchors: np.ndarray, seed: int) -> Tuning:
    # A class's only shot cannot be held out: the class would then be a new one.
    checkable = np.bincount(labels)[labels] > 1
    zero_shot = shots @ anchors.T
    if len(np.unique(labels)) < 2:
        return _ZERO_SHOT
    if not checkable.any():
        return _ZERO_SHOT if (zero_shot.argmax(1) == labels).all() else USUAL
    return _best(fit, shots, labels, anchors, zero_shot, checkable, seed)


def _best(
    fit: Ridge,
    shots: np.ndarray,
    labels: np.ndarray,
    anchors: np.ndarray,
    zero_shot: np.ndarray,
    checkable: np.ndarray,
    seed: int,
) -> Tuning:
    merits = _merits([_ZERO_SHOT, *_CANDIDATES], fit, shots, labels, anchors, zero_shot, checkable, seed)
    # Few shots make a noisy judge, so a setting far from the usual one must win by more.
    distances = np.array(
        [
            np.log(t.boost / USUAL.boost) ** 2 + np.log(t.ridge / USUAL.ridge) ** 2 / 8 + (1 - t.strength) ** 2
            for t in _CANDIDATES
        ]
    )
    best = int((merits[1:] - _PRIOR * distances / np.sqrt(len(shots))).argmax())
    # Leaving out one of two or three shots cripples its class, so the judge is harsh where zero-shot errs most.
    allowance = (zero_shot.argmax(1) != labels).mean() * (len(np.unique(labels)) / len(shots)) ** 2
    return _CANDIDATES[best] if merits[1 + best] + allowance > merits[0] + _LEAST_GAIN / len(shots) else _ZERO_SHOT


def _merits(
    candidates: list[Tuning],
    fit: Ridge,
    shots: np.ndarray,
    labels: np.ndarray,
    anchors: np.ndarray,
    zero_shot: np.ndarray,
    checkable: np.ndarray,
    seed: int,
) -> np.ndarray:
    """How each candidate does on shots that are left out, and on whole classes that are."""
    accuracy = partial(_soft_accuracy, softness=_SOFTNESS * fit.unit + 1e-12)

    def held_out_scores(fit: Ridge, is_base: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Each candidate's scores at `rows`, none of which was in its own fit."""
        fitted, reach, terms = is_base[labels], fit.steps @ anchors.T, {}
        for ridge in _RIDGES:
            changes = np.empty((3, len(shots), len(reach)))
            changes[:, fitted], changes[:, ~fitted] = fit.left_out(ridge), shots[~fitted] @ fit.readers(ridge)
            terms[ridge] = (changes[:, rows] @ reach).astype(np.float32)
        return (zero_shot[rows] + fit.mix(terms[tuning.ridge], tuning) for tuning in candidates)

    everything = np.ones(len(anchors), bool)
    own = np.array([accuracy(scores, labels[checkable]) for scores in held_out_scores(fit, everything, checkable)])
    folds = []
    for is_base in class_folds(labels, len(anchors), _ROUNDS, np.random.default_rng(seed)):
        fitted = is_base[labels]
        if (fitted & checkable).any():
            part = Ridge(shots[fitted], (np.cumsum(is_base) - 1)[labels[fitted]], anchors[is_base])
            rows = checkable | ~fitted
            each = held_out_scores(part, is_base, rows)
            folds.append([merit(transfer_scores(scores, labels[rows], is_base, accuracy)) for scores in each])
    return (own + 2 * np.mean(folds, axis=0)) / 3 if folds else own


def _soft_accuracy(scores: np.ndarray, labels: np.ndarray, softness: float) -> float:
    """Accuracy over classes, with near ties counted in part, which steadies it on few shots."""
    rows, others = np.arange(len(labels)), scores.copy()
    others[rows, labels] = -np.inf
    right = (1 + np.tanh((scores[rows, labels] - others.max(1)) / (2 * softness))) / 2
    weights = 1 / np.bincount(labels)[labels]
    return float(right @ weights / weights.sum())


def _calibrated(scores: np.ndarray, labels: np.ndarray, unit: float) -> float:
    """The temperature of least cross-entropy. As in Platt scaling, n right answers do not prove certainty."""
    doubt, scores = 1 / (len(labels) + 2), scores - scores.max(1, keepdims=True)
    target = ((1 - doubt) * scores[np.arange(len(labels)), labels] + doubt * scores.mean(1)).mean()
    return float(min(_TEMPERATURES * unit, key=lambda t: np.log(np.exp(scores / t).sum(1)).mean() - target / t))
