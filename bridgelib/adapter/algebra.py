"""Linear algebra that the closed-form fits share. Large inputs are taken in parts, so that memory stays small."""

from collections.abc import Iterator

import numpy as np

_VALUES_AT_ONCE = 1 << 20
_LEAST_EIGENVALUE = 1e-10


def parts(rows: int, width: int) -> Iterator[slice]:
    """Runs of rows that each make about a million values. There is always one, though it may be empty."""
    step = max(1, _VALUES_AT_ONCE // max(1, width))
    return (slice(start, start + step) for start in range(0, rows or 1, step))


def class_sums(rows: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """[classes, dim]"""
    order, ends = np.argsort(labels, kind="stable"), np.bincount(labels, minlength=classes).cumsum()
    return np.stack([rows[own].sum(0, dtype=np.float64) for own in np.split(order, ends[:-1])])


def principal_axes(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues of rowsᵀ rows that are not zero, and their axes, [dim, eigenvalues]."""
    count, dim = rows.shape
    if count <= dim:
        rows = rows.astype(np.float64)
        spectrum, vectors = np.linalg.eigh(rows @ rows.T)
        axes = rows.T @ vectors / np.sqrt(spectrum.clip(min=_LEAST_EIGENVALUE))
    else:
        pieces = (rows[part].astype(np.float64) for part in parts(count, dim))
        spectrum, axes = np.linalg.eigh(sum(piece.T @ piece for piece in pieces))
    return spectrum[kept := spectrum > _LEAST_EIGENVALUE], axes[:, kept]


def log_sum_exp(logits: np.ndarray) -> np.ndarray:
    """[rows, 1]"""
    best = logits.max(1, keepdims=True)
    return best + np.log(np.exp(logits - best).sum(1, keepdims=True))


def log_softmax(logits: np.ndarray) -> np.ndarray:
    return logits - log_sum_exp(logits)


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(logits / 2)) / 2


def softmax(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(logits - logits.max(1, keepdims=True))
    return odds / odds.sum(1, keepdims=True)
