"""What unlabelled images add: a centre for every class, with or without shots, found by soft k-means."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bridgelib.adapter.algebra import class_sums, log_softmax, sigmoid, softmax
from bridgelib.adapter.fewshot import Labelled
from bridgelib.adapter.strangers import Membership
from bridgelib.adapter.whitening import Whitening


class Weights(NamedTuple):
    strength: float  # logits for a factor of e in squared distance, given a large pool
    half_at: float  # the images a class at which a pool has half of that
    head_start: float  # in logits, of the classes without shots, whose centres have no shots to hold them


WEIGHTS = Weights(strength=120.0, half_at=48.0, head_start=1.0)  # chosen by benchmarks/constants.py
_MOST_IMAGES, _MOST_SCORES = 20_000, 5_000_000  # and those times the classes
# docs/methods.md says where the rest came from.
_SHRINKAGE = 10.0  # of the images' covariance, in units of one image's variance
_EVEN_ROUNDS, _FREE_ROUNDS, _EVENING_STEPS, _EVENING_RATE = 16, 2, 4, 0.7
_HARDNESS = 1.5  # of the soft labels
_HALF_A_CENTRE = 1.0  # the members at which a class's centre counts half
# Past the usual distance: where an image is neither for nor against a class, and where it is near no centre.
_NEUTRAL, _FAR, _FAR_WIDTH = 0.3, 0.6, 0.1
_MOST_SOFTENING, _TEMPERATURES_TRIED = 10, 16
_TINY = 1e-3


def sampled(unlabelled: np.ndarray, classes: int, seed: int) -> np.ndarray:
    """As many of the images as the fit can hold."""
    count = min(_MOST_IMAGES, _MOST_SCORES // classes)
    return unlabelled[np.sort(np.random.default_rng(seed).permutation(len(unlabelled))[:count])]


@dataclass(frozen=True)
class Pool:
    """It takes embeddings as the Gaussians whiten them, whitens them again, and keeps their directions."""

    whitening: Whitening
    sums: np.ndarray  # [classes, dim], of each class's members, by their weights
    counts: np.ndarray  # [classes]: the sums of the weights
    squares: np.ndarray  # [classes]: the sums of their squares
    usual: float  # a member's distance to its nearest centre
    strength: float
    temperature: float = 1.0

    @classmethod
    def fit(cls, shots: Labelled, pool: np.ndarray, prior: np.ndarray, membership: Membership) -> Pool:
        """`prior` has the pool's log probabilities from the shots and the names alone."""
        classes, belongs, size = prior.shape[1], membership.weights, float(membership.weights.sum())
        everything = np.vstack([shots.embeddings, pool])
        everything -= everything.mean(0)
        centre = (shots.embeddings.sum(0) + belongs @ pool) / (len(shots.labels) + size)
        whitening = Whitening.fit(centre, everything, _SHRINKAGE / len(everything))
        shot_sums = class_sums(_directions(whitening(shots.embeddings)), shots.labels, classes)
        shot_counts = np.bincount(shots.labels, minlength=classes)
        share = membership.trust * size / (size + WEIGHTS.half_at * classes)

        points, logits, is_new = _directions(whitening(pool)), prior, shot_counts == 0
        bias: np.ndarray = WEIGHTS.head_start * is_new.astype(np.float32)
        for round_ in range(_EVEN_ROUNDS + _FREE_ROUNDS):
            # Even shares give a start to classes that zero-shot overlooks. They then fade, for a pool may be skewed.
            bias = _evened(logits, bias, belongs, is_new) if round_ < _EVEN_ROUNDS else bias / 2
            members = softmax(_HARDNESS * (logits + bias)) * belongs[:, None]
            sums = (shot_sums + members.T @ points).astype(np.float32)
            counts = (shot_counts + members.sum(0)).astype(np.float32)
            squares = (shot_counts + (members**2).sum(0)).astype(np.float32)
            # Each image is measured against centres without it, or it would only confirm its own label.
            distances = _distances(points, sums, counts, squares, members)
            usual = float(belongs @ distances.min(1) / (size + _TINY))
            fit = cls(whitening, sums, counts, squares, usual, WEIGHTS.strength * share)
            logits = prior + fit._evidence(distances, counts - members)
        return replace(fit, temperature=_temperature(logits, prior, belongs, share))

    def refined(self, whitened: np.ndarray, prior: np.ndarray) -> np.ndarray:
        """Log probabilities, [rows, classes]."""
        distances = _distances(_directions(self.whitening(whitened)), self.sums, self.counts, self.squares)
        # An image that is near no centre may be of a class that the pool lacks, so the centres say nothing of it.
        near = sigmoid((self.usual + _FAR - distances.min(1, keepdims=True)) / _FAR_WIDTH)
        return log_softmax((prior + near * self._evidence(distances, self.counts)) / self.temperature)

    def _evidence(self, distances: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """A class with no members gets none, for or against."""
        return self.strength * counts / (counts + _HALF_A_CENTRE) * (self.usual + _NEUTRAL - distances)


def _directions(offsets: np.ndarray) -> np.ndarray:
    return offsets / (np.linalg.norm(offsets, axis=1, keepdims=True) + 1e-12)


def _evened(logits: np.ndarray, bias: np.ndarray, belongs: np.ndarray, is_new: np.ndarray) -> np.ndarray:
    """Damped Sinkhorn steps toward equal shares among the classes without shots. Their total is left to the gate."""
    for _ in range(_EVENING_STEPS if is_new.any() else 0):
        logs = np.log(belongs @ softmax(logits + bias) + 1)
        bias = bias + _EVENING_RATE * is_new * (logs[is_new].mean() - logs)
    return bias


def _distances(
    points: np.ndarray, sums: np.ndarray, counts: np.ndarray, squares: np.ndarray, own: np.ndarray | float = 0.0
) -> np.ndarray:
    """Log squared distances to the centres, less each point's `own` weight in them, allowing for their noise."""
    others = np.maximum(counts - own, 10 * _TINY)
    along, lengths = points @ sums.T, (sums**2).sum(1)
    squared = 1 - 2 * (along - own) / others + (lengths - 2 * own * along + own**2) / others**2
    return np.log(np.maximum(squared, _TINY) / (1 + ((squares - own**2) / others**2).clip(0, 1)))


def _temperature(logits: np.ndarray, prior: np.ndarray, belongs: np.ndarray, share: float) -> float:
    """Clusters are sure of themselves even when they are wrong. The prior is calibrated, so it sets the doubt."""

    def doubt(own: np.ndarray) -> float:
        return float(belongs @ (1 - softmax(own).max(1)) / (belongs.sum() + _TINY))

    # The surer the prior and the larger the pool, the more of the errors it mends. The powers are empirical.
    least = (before := doubt(prior)) * (1 - (1 - before) ** 2 * share**0.25)
    temperatures = np.geomspace(1, 1 + _MOST_SOFTENING * share, _TEMPERATURES_TRIED).tolist()
    return float(next((own for own in temperatures if doubt(logits / own) >= least), temperatures[-1]))
