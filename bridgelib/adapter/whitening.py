"""Damp the directions in which some rows vary most."""

from dataclasses import dataclass

import numpy as np

from bridgelib.adapter.algebra import principal_axes

_LEAST_RIDGE = 1e-5  # for rows that do not vary at all


@dataclass(frozen=True)
class Whitening:
    centre: np.ndarray  # [dim]
    axes: np.ndarray  # [dim, axes]
    damping: np.ndarray  # [axes]: the share of each that is removed
    ridge: float

    @classmethod
    def fit(cls, centre: np.ndarray, residuals: np.ndarray, shrinkage: float) -> Whitening:
        """The ridge that is added to the scatter's eigenvalues is `shrinkage` times their sum."""
        spectrum, axes = principal_axes(residuals)
        ridge = float(shrinkage * spectrum.sum()) + _LEAST_RIDGE
        damping = 1 - np.sqrt(ridge / (ridge + spectrum))
        return cls(centre.astype(np.float32), axes.astype(np.float32), damping.astype(np.float32), ridge)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        offsets = rows - self.centre
        return offsets - offsets @ self.axes * self.damping @ self.axes.T
