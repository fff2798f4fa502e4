"""The closed-form fit behind `StructuredAdapter.tuned`.

Call an embedding's scores against the classes that have shots, less their mean, its contrasts. The map changes the
contrasts alone, by the shortest step that does so, which leaves unseen anchors' scores nearly as they were. It fades
the zero-shot contrasts and adds ridge regression's. An image of an unseen class excites neither, so no base class
draws it in.
"""

from dataclasses import dataclass

import numpy as np

from bridgelib.adapter.algebra import class_sums, principal_axes

_FADED_EVERYWHERE, _FADED_NEAR_SHOTS = 0.55, 0.3
_ANCHOR_RIDGE = 0.1
# The size of a useful step grows slowly with the number of taught classes. The power is empirical.
_USUAL_CLASSES, _GROWTH_WITH_CLASSES = 8, 0.3
_BOOST_OF_ONE_SHOT = 0.7  # A fit on few shots answers only weakly to other images of their class.


@dataclass(frozen=True)
class Tuning:
    strength: float  # 0 is zero-shot
    boost: float  # how far a shot's own class is raised, in units of `Ridge.unit`
    ridge: float  # in units of the shots' total variance


USUAL = Tuning(strength=1.0, boost=0.25, ridge=0.4)


class Ridge:
    """Its memory grows with the shots and with the classes, and never with their product."""

    def __init__(self, shots: np.ndarray, labels: np.ndarray, anchors: np.ndarray) -> None:
        """Anchors that no label names keep their scores."""
        self._shots, self._labels = shots, labels
        counts = np.bincount(labels, minlength=len(anchors))
        taught = counts > 0
        offsets = anchors - anchors.mean(0, dtype=np.float64)
        anchor_variance = (offsets**2).sum() / max(1, len(anchors) - 1) + 1e-12
        sums = class_sums(shots, labels, len(anchors))
        self._variance = max(0.0, 1 - ((sums.sum(0) / len(shots)) ** 2).sum()) + 1e-6  # The shots are unit vectors.
        # The size of a difference in score, for this encoder and these classes.
        self.unit = float(
            np.sqrt(self._variance * anchor_variance) * (taught.sum() / _USUAL_CLASSES) ** _GROWTH_WITH_CLASSES
        )
        self._boosts = self.unit * (1 + _BOOST_OF_ONE_SHOT / counts.clip(min=1))

        # Row c of `steps` raises anchor c's score by about 1 against the others'.
        spectrum, axes = principal_axes(offsets)
        self.steps = offsets @ axes / (spectrum + _ANCHOR_RIDGE * anchor_variance) @ axes.T
        self._contrasts = (anchors - anchors[taught].mean(0, dtype=np.float64)) * taught[:, None]
        self._shares = taught / taught.sum()

        self._spectrum, self._axes = principal_axes(shots)
        own = sums - self._shares[:, None] * sums.sum(0)
        self._moments = np.hstack([(own @ self._axes).T, (self._contrasts @ self._axes * self._spectrum).T])

    def readers(self, ridge: float) -> np.ndarray:
        """[3, dim, classes]: the three linear terms that `mix` weighs."""
        own, zero_shot = np.hsplit(self._axes @ (self._moments * self._shrinkage(ridge)[:, None]), 2)
        return np.stack([own * self._boosts, zero_shot, self._contrasts.T])

    def left_out(self, ridge: float, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """[3, rows, classes]: those terms at each of these shots, from a fit on all the others."""
        shots = self._shots[rows]
        coordinates, contrasts = shots @ self._axes, shots @ self._contrasts.T
        targets = np.hstack([(self._labels[rows, None] == np.arange(len(self._shares))) - self._shares, contrasts])
        shrunk = coordinates * self._shrinkage(ridge)
        leverage = np.einsum("ij,ij->i", shrunk, coordinates)[:, None]
        own, zero_shot = np.hsplit((shrunk @ self._moments - leverage * targets) / (1 - leverage), 2)
        return np.stack([own * self._boosts, zero_shot, contrasts])

    def left_out_moves(self, tuning: Tuning, rows: np.ndarray | slice) -> np.ndarray:
        """[rows, dim]: g(x) - x at each of these shots, from a fit on all the others."""
        return self.mix(self.left_out(tuning.ridge, rows), tuning) @ self.steps

    def mix(self, terms: np.ndarray, tuning: Tuning) -> np.ndarray:
        weights = tuning.strength * np.array([tuning.boost, -_FADED_NEAR_SHOTS, -_FADED_EVERYWHERE])
        return np.tensordot(weights.astype(terms.dtype), terms, 1)

    def factors(self, tuning: Tuning, rank: int | None) -> tuple[np.ndarray, np.ndarray]:
        """U and V. Below their full rank, they keep the directions in which the map moves the shots most."""
        u, v = self.steps.T, self.mix(self.readers(tuning.ridge), tuning)
        rank = len(u) if rank is None else min(rank, len(u))
        if u.shape[1] <= rank:
            return u, v
        change = v @ u.T
        moves = np.sqrt(self._spectrum)[:, None] * (self._axes.T @ change)
        directions = np.linalg.eigh(moves.T @ moves)[1][:, ::-1][:, :rank]
        return directions, change @ directions

    def _shrinkage(self, ridge: float) -> np.ndarray:
        return 1 / (self._spectrum + ridge * self._variance)
