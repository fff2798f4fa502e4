"""Each class as a Gaussian around the mean of its shots, with one shrunk covariance for all."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bridgelib.adapter.algebra import class_sums, parts
from bridgelib.adapter.fewshot import Labelled
from bridgelib.adapter.whitening import Whitening

_SHRINKAGE = 0.3  # of the covariance, in units of one shot's variance within its class
_LEAST_SQUARE = 1e-5  # below this, float32 holds only rounding
_MOST_NOISE = 0.75  # the share of a mean's squared length that may be put down to chance


class Position(NamedTuple):
    """Where rows lie against each class's mean, as inner products in the whitened space. All broadcast together.

    The mean of few shots is itself off. Without allowing for that, a rare class would look far from everything.
    """

    row_squares: np.ndarray
    products: np.ndarray  # [rows, classes]
    mean_squares: np.ndarray
    counts: np.ndarray  # of the shots behind each mean. A class with none is infinitely far.

    @property
    def distances(self) -> np.ndarray:
        """The logs of squared Mahalanobis distances, so that no one image's scale decides anything."""
        squares = np.maximum(self.row_squares + self.mean_squares - 2 * self.products, 0) + _LEAST_SQUARE
        return np.where(self.counts > 0, np.log(squares / (1 + 1 / self.counts.clip(min=1))), np.inf)

    def cosines(self, variance: float) -> np.ndarray:
        """Seen from the centre of all shots. `variance` is an image's usual squared distance to its class."""
        noise = np.minimum(variance / self.counts.clip(min=1), _MOST_NOISE * self.mean_squares)
        return self.products / np.sqrt((self.row_squares + _LEAST_SQUARE) * (self.mean_squares - noise + _LEAST_SQUARE))


@dataclass(frozen=True)
class Gaussians:
    whitening: Whitening  # by how shots vary within their classes
    means: np.ndarray  # [classes, dim], whitened
    counts: np.ndarray  # [classes]

    @classmethod
    def fit(cls, shots: Labelled) -> Gaussians:
        counts, centre = np.bincount(shots.labels), shots.embeddings.mean(0, dtype=np.float64)
        means = (class_sums(shots.embeddings, shots.labels, len(counts)) / counts[:, None]).astype(np.float32)
        residuals = means[shots.labels]
        residuals -= shots.embeddings
        whitening = Whitening.fit(centre, residuals, _SHRINKAGE / max(1, len(residuals) - len(counts)))
        return cls(whitening, whitening(means), counts)

    def position(self, whitened: np.ndarray) -> Position:
        return Position(_dot(whitened, whitened), whitened @ self.means.T, (self.means**2).sum(1), self.counts)

    def left_out(self, shots: Labelled) -> Position:
        """Each shot's position in a fit on all the others."""
        whitened, pull, own = self._without_each(shots)
        plain, along_row, along_means = self.position(whitened), _dot(whitened, pull), pull @ self.means.T
        products, squares = plain.products + along_row * along_means, plain.mean_squares + along_means**2
        is_own = shots.labels[:, None] == np.arange(len(self.means))
        products, squares = np.where(is_own, own.products, products), np.where(is_own, own.mean_squares, squares)
        # The centre of all shots moves away from it too, which adds this share of the shot to it and to every mean.
        share = 1 / max(1, self.counts.sum() - 1)
        return Position(
            (1 + share) ** 2 * own.row_squares,
            (1 + share) * (products + share * own.row_squares),
            squares + 2 * share * products + share**2 * own.row_squares,
            self.counts - is_own,
        )

    def left_out_own(self, shots: Labelled) -> np.ndarray:
        """[shots]: each one's distance to its own class, in such a fit."""
        pieces = (self._without_each(shots[part])[2] for part in parts(*shots.embeddings.shape))
        return np.concatenate([own.distances[:, 0] for own in pieces])

    def _without_each(self, shots: Labelled) -> tuple[np.ndarray, np.ndarray, Position]:
        """The whitened shots, the pull of each, and its position against its own class.

        Leaving a shot out moves its class's mean. It also stretches the metric along the shot's residual: by
        Sherman-Morrison, the product of u and v gains (u · pull)(v · pull).
        """
        whitened, counts = self.whitening(shots.embeddings).astype(np.float64), self.counts[shots.labels, None]
        residuals, others, ridge = whitened - self.means[shots.labels], (counts - 1).clip(min=1), self.whitening.ridge
        slack = np.maximum(ridge * others / counts - _dot(residuals, residuals), _LEAST_SQUARE * ridge)
        pull, means = residuals / np.sqrt(slack), self.means[shots.labels] - residuals / others

        def product(first: np.ndarray, second: np.ndarray) -> np.ndarray:
            return _dot(first, second) + _dot(first, pull) * _dot(second, pull)

        own = Position(product(whitened, whitened), product(whitened, means), product(means, means), counts - 1)
        return whitened, pull, own


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """[rows, 1]"""
    return np.einsum("ij,ij->i", first, second)[:, None]
