"""The mean and principal axes of a stream of vectors, exactly, in memory that does not grow with it."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from bridgelib.core.distributed import ALONE, Ranks
from bridgelib.core.errors import BridgeError
from bridgelib.core.formats import Format

FORMAT = Format("spectrum", 2)
# Along an axis narrower than this share of the widest, vectors stored in 16 bits hold mostly rounding.
_LEAST_RELATIVE_DEVIATION = 1e-3


class Moments:
    """Of all ranks' batches. The sums are float64, about a first mean, so that a large offset cancels nothing."""

    def __init__(self, batches: Iterable[np.ndarray], ranks: Ranks = ALONE) -> None:
        remaining = filter(len, batches)
        first = list(islice(remaining, 1))
        origins = [mean for means in ranks.all_gather([batch.mean(0, np.float64) for batch in first]) for mean in means]
        origin = origins[0] if origins else np.zeros(0)
        count_and_norms, total, products = np.zeros(2), np.zeros_like(origin), np.zeros(2 * origin.shape)
        for batch in chain(first, remaining):
            rows = batch.astype(np.float64)
            count_and_norms += len(rows), np.sqrt(np.einsum("ij,ij->i", rows, rows)).sum()
            rows -= origin
            total += rows.sum(0)
            products += rows.T @ rows
        ranks.all_reduce(count_and_norms, total, products)
        self.count = int(count_and_norms[0])
        if self.count < 2:
            raise BridgeError(f"Statistics need at least 2 vectors, and {self.count} came.")
        offset = total / self.count
        self.mean, self.mean_norm = origin + offset, float(count_and_norms[1] / self.count)
        self.covariance = (products - np.outer(total, offset)) / (self.count - 1)


@dataclass(frozen=True)
class Spectrum:
    mean: np.ndarray  # [width]
    axes: np.ndarray  # [width, rank], widest first
    deviations: np.ndarray  # [rank]
    total_variance: float
    mean_norm: float
    source: dict[str, Any]  # what was measured

    @classmethod
    def of(cls, moments: Moments, rank: int, source: dict[str, Any]) -> Spectrum:
        """The `rank` directions of largest variance, or fewer where the vectors span fewer."""
        if not np.isfinite(moments.covariance).all():
            raise BridgeError("The vectors hold NaN or infinity, so they have no principal axes.")
        variances, axes = np.linalg.eigh(moments.covariance)
        deviations, axes = np.sqrt(variances[::-1].clip(min=0)), axes[:, ::-1]
        if deviations[0] <= 1e-6 * moments.mean_norm:
            raise BridgeError(f"All {moments.count} vectors are the same, so they have no principal axes.")
        rank = min(rank, int((deviations > _LEAST_RELATIVE_DEVIATION * deviations[0]).sum()))
        axes = axes[:, :rank]
        # An eigenvector's sign is arbitrary; fixing it makes the map the same on every run.
        axes = axes * np.sign(axes[np.abs(axes).argmax(0), np.arange(rank)])
        return cls(moments.mean, axes, deviations[:rank], float(variances.sum()), moments.mean_norm, source)

    def save(self, path: Path) -> None:
        arrays = {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        FORMAT.save_arrays(path, arrays, {name: value for name, value in vars(self).items() if name not in arrays})

    @classmethod
    def load(cls, path: Path) -> Spectrum:
        arrays, fields = FORMAT.load_arrays(path)
        return cls(**arrays, **fields)  # type: ignore[arg-type]
