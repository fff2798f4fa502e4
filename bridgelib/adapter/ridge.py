"""The closed-form fit behind `StructuredAdapter.tuned`.

Call an embedding's scores against the classes that have shots, less their mean, its contrasts. The map changes the
contrasts alone, by the shortest step that does so, which leaves unseen anchors' scores nearly as they were. It fades
the zero-shot contrasts and adds ridge regression's. An image of an unseen class excites neither, so no base class
draws it in.
"""

from dataclasses import dataclass

import numpy as np

_FADED_EVERYWHERE, _FADED_NEAR_SHOTS = 0.55, 0.3
_ANCHOR_RIDGE = 0.1
# The size of a useful step grows slowly with the number of taught classes. The power is empirical.
_USUAL_CLASSES, _GROWTH_WITH_CLASSES = 8, 0.3


@dataclass(frozen=True)
class Tuning:
    strength: float  # 0 is zero-shot
    boost: float  # how far a shot's own class is raised, in units of `Ridge.unit`
    ridge: float  # in units of the shots' total variance


class Ridge:
    def __init__(self, shots: np.ndarray, labels: np.ndarray, anchors: np.ndarray) -> None:
        """Anchors that no label names keep their scores."""
        self._shots, taught = shots.astype(np.float64), np.isin(np.arange(len(anchors)), labels)
        offsets = anchors - anchors.mean(0, dtype=np.float64)
        anchor_variance = (offsets**2).sum() / (len(anchors) - 1) + 1e-12
        self._variance = self._shots.var(0).sum() + 1e-6
        # The size of a difference in score, for this encoder and these classes.
        self.unit = float(
            np.sqrt(self._variance * anchor_variance) * (taught.sum() / _USUAL_CLASSES) ** _GROWTH_WITH_CLASSES
        )
        # A fit on few shots answers only weakly to other images of their class.
        self._boost_unit = self.unit * (1 + 0.7 * taught.sum() / len(shots))

        # Row c of `steps` raises anchor c's score by about 1 against the others'.
        self.steps = np.linalg.solve(
            offsets @ offsets.T + _ANCHOR_RIDGE * anchor_variance * np.eye(len(anchors)), offsets
        )
        self._contrasts = (anchors - anchors[taught].mean(0, dtype=np.float64)) * taught[:, None]
        self._zero_shot = self._shots @ self._contrasts.T
        self._own = (labels[:, None] == np.arange(len(anchors))) - taught / taught.sum()

        if len(shots) <= shots.shape[1]:
            self._spectrum, vectors = np.linalg.eigh(self._shots @ self._shots.T)
            self._axes = self._shots.T @ vectors / np.sqrt(self._spectrum.clip(min=1e-10))
        else:
            self._spectrum, self._axes = np.linalg.eigh(self._shots.T @ self._shots)
        self._coordinates = self._shots @ self._axes
        self._targets = np.hstack([self._own, self._zero_shot])
        self._moments = self._coordinates.T @ self._targets

    def readers(self, ridge: float) -> np.ndarray:
        """[3, dim, classes]: the three linear terms that `mix` weighs."""
        own, zero_shot = np.hsplit(self._axes @ (self._moments * self._shrinkage(ridge)[:, None]), 2)
        return np.stack([own, zero_shot, self._contrasts.T])

    def left_out(self, ridge: float) -> np.ndarray:
        """[3, shots, classes]: those terms at each shot, from a fit on all the others."""
        shrunk = self._coordinates * self._shrinkage(ridge)
        leverage = np.einsum("ij,ij->i", shrunk, self._coordinates)[:, None]
        own, zero_shot = np.hsplit((shrunk @ self._moments - leverage * self._targets) / (1 - leverage), 2)
        return np.stack([own, zero_shot, self._zero_shot])

    def mix(self, terms: np.ndarray, tuning: Tuning) -> np.ndarray:
        weights = tuning.strength * np.array([tuning.boost * self._boost_unit, -_FADED_NEAR_SHOTS, -_FADED_EVERYWHERE])
        return np.tensordot(weights.astype(terms.dtype), terms, 1)

    def _shrinkage(self, ridge: float) -> np.ndarray:
        return 1 / (self._spectrum + ridge * self._variance)
