"""StructuredAdapter: a small map on frozen embeddings that keeps them comparable with any class's anchor."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bridgelib.adapter.arrays import (
    answered_in_parts,
    checked_shots,
    require_positive,
    require_whole,
    unit_anchors,
    unit_rows,
)
from bridgelib.adapter.selection import tune
from bridgelib.core.errors import BridgeError
from bridgelib.core.formats import Fields, Format

FORMAT = Format("adapter", 2)
_START_SCALE = 0.01


class NotFittedError(BridgeError, RuntimeError):
    """The adapter was used before a fit succeeded."""


class StructuredAdapter:
    """g(x) = x + diag ⊙ x + U Vᵀ x; with `full`, g(x) = x + W x. Classes enter only as anchors, by cosine."""

    def __init__(self, dim: int, *, rank: int = 8, weight_decay: float = 1.0, full: bool = False) -> None:
        require_whole("dim", dim, 1)
        require_whole("rank", rank, 0)
        require_positive("weight_decay", weight_decay, or_zero=True)
        self.dim, self.rank, self.weight_decay, self.full = int(dim), int(rank), float(weight_decay), bool(full)
        self.weights: dict[str, np.ndarray] = {}  # diag, U and V, or W
        self.temperature: float | None = None  # softmax(scores / temperature) gives probabilities
        self.tuning: dict[str, float] = {}  # what `tuned` chose

    def fit(
        self,
        embeddings: ArrayLike,
        labels: ArrayLike,
        anchors: ArrayLike,
        *,
        epochs: int = 300,
        lr: float = 0.01,
        init_temp: float = 0.07,
        seed: int = 0,
    ) -> StructuredAdapter:
        """Minimise cross-entropy, from the identity. Labels index the anchors. A failed call changes nothing."""
        shots = checked_shots(embeddings, labels, anchors, self.dim)
        require_whole("epochs", epochs, 1)
        require_whole("seed", seed, 0)
        require_positive("lr", lr)
        require_positive("init_temp", init_temp)
        from bridgelib.adapter.descent import descend  # Nothing else here needs torch.

        try:
            weights, temperature = descend(
                self.start(seed), *shots, epochs=epochs, lr=lr, temperature=init_temp, weight_decay=self.weight_decay
            )
        except RuntimeError as error:  # how torch refuses a step that float32 cannot hold
            raise BridgeError(f"The fit failed at lr={lr}: {error}") from error
        if not (0 < temperature < np.inf and all(np.abs(weight).max(initial=0) < 1e8 for weight in weights.values())):
            raise BridgeError(
                f"The fit diverged at lr={lr} and init_temp={init_temp}: its loss or weights are not finite. Lower lr."
            )
        self.weights, self.temperature, self.tuning = weights, temperature, {}
        return self

    def start(self, seed: int) -> dict[str, np.ndarray]:
        """The weights from which `fit` starts: the identity map."""
        if self.full:
            return {"W": np.zeros((self.dim, self.dim), np.float32)}
        v = _START_SCALE * np.random.default_rng(seed).standard_normal((self.dim, self.rank), np.float32)
        return {"diag": np.zeros(self.dim, np.float32), "U": np.zeros_like(v), "V": v}

    @classmethod
    def tuned(
        cls, embeddings: ArrayLike, labels: ArrayLike, anchors: ArrayLike, *, seed: int = 0, rank: int | None = None
    ) -> StructuredAdapter:
        """A fitted adapter whose settings are chosen from these shots alone, for unseen images and unseen classes.

        Its rank is the number of anchors, unless `rank` is lower.
        """
        shots = checked_shots(embeddings, labels, anchors, None)
        require_whole("seed", seed, 0)
        if rank is not None:
            require_whole("rank", rank, 0)
        return cls.of_factors(*tune(*shots, seed=seed, rank=rank))

    @classmethod
    def of_factors(
        cls, u: np.ndarray, v: np.ndarray, temperature: float, tuning: dict[str, float]
    ) -> StructuredAdapter:
        """From a closed-form fit, which leaves diag at zero."""
        adapter = cls(len(u), rank=u.shape[1])
        adapter.weights = {"diag": np.zeros(len(u), np.float32), "U": u.astype(np.float32), "V": v.astype(np.float32)}
        adapter.temperature, adapter.tuning = temperature, tuning
        return adapter

    def transform(self, embeddings: ArrayLike) -> np.ndarray:
        """Unit vectors, [rows, dim]. Here and below, one vector in gives one row's answer out."""
        return self._in_parts(embeddings, self.dim, lambda rows: unit_rows("g(embeddings)", self._map(rows)))

    def scores(self, embeddings: ArrayLike, anchors: ArrayLike) -> np.ndarray:
        """Cosines, [rows, anchors]."""
        units = unit_anchors(anchors, self.dim)
        return self._in_parts(
            embeddings, len(units), lambda rows: unit_rows("g(embeddings)", self._map(rows)) @ units.T
        )

    def predict(self, embeddings: ArrayLike, anchors: ArrayLike) -> np.ndarray:
        """Each row's best anchor. Memory beyond the answer does not grow with the rows."""
        readers = self.readers(anchors)
        return self._in_parts(embeddings, len(readers), lambda rows: (rows @ readers.T).argmax(1))

    def readers(self, anchors: ArrayLike) -> np.ndarray:
        """[anchors, dim]. g is linear, so the map can move to the anchors: x · reader is g(x) · anchor."""
        self._require_fitted()
        return self._map(unit_anchors(anchors, self.dim), transposed=True)

    def n_params(self) -> int:
        return self.dim**2 if self.full else self.dim + 2 * self.dim * self.rank

    def save(self, path: str | os.PathLike[str]) -> None:
        FORMAT.save_arrays(Path(path), *self.stored())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> StructuredAdapter:
        weights, fields = FORMAT.load_arrays(Path(path))
        adapter = cls.restored(weights, fields)
        shapes = {name: weight.shape for name, weight in weights.items() if np.isfinite(weight).all()}
        if shapes != {name: weight.shape for name, weight in adapter.start(0).items()}:
            raise BridgeError(f"{path} is damaged: its weights are missing, not finite, or of the wrong shape.")
        return adapter

    def stored(self) -> tuple[dict[str, np.ndarray], Fields]:
        """The arrays and fields of its file."""
        self._require_fitted()
        shape = {"dim": self.dim, "rank": self.rank, "weight_decay": self.weight_decay, "full": self.full}
        return self.weights, {"shape": shape, "temperature": self.temperature, "tuning": self.tuning}

    @classmethod
    def restored(cls, weights: dict[str, np.ndarray], fields: Fields) -> StructuredAdapter:
        adapter = cls(**fields["shape"])
        adapter.weights, adapter.temperature, adapter.tuning = weights, fields["temperature"], fields["tuning"]
        return adapter

    def _map(self, rows: np.ndarray, *, transposed: bool = False) -> np.ndarray:
        if self.full:
            return rows + rows @ (self.weights["W"] if transposed else self.weights["W"].T)
        inner, outer = (self.weights[name] for name in ("UV" if transposed else "VU"))
        return rows * (1 + self.weights["diag"]) + rows @ inner @ outer.T

    def _in_parts(self, embeddings: ArrayLike, width: int, answer: Callable[[np.ndarray], np.ndarray]) -> Any:
        self._require_fitted()
        return answered_in_parts(embeddings, self.dim, width, answer)

    def _require_fitted(self) -> None:
        if not self.weights:
            raise NotFittedError("This adapter is not fitted. Call fit, or make one with tuned or load.")
