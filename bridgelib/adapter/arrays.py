"""Check what callers pass, and put it in one form."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bridgelib.adapter.algebra import parts
from bridgelib.core.errors import BridgeError


def matrix(name: str, values: ArrayLike, dim: int | None) -> np.ndarray:
    """[rows, dim], uncopied where it can be. One vector is one row."""
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise BridgeError(f"{name} has rows of different lengths.") from error
    if array.dtype.kind not in "fiu":
        raise BridgeError(f"{name} holds {array.dtype}; expected real numbers.")
    if array.ndim not in (1, 2) or array.shape[-1] != (dim or array.shape[-1] or 1):
        raise BridgeError(f"{name} has shape {array.shape}; expected (rows, {dim or 'width'}).")
    return np.atleast_2d(array)


def unit_rows(name: str, rows: np.ndarray, first_row: int = 0) -> np.ndarray:
    """Float32 unit vectors, whatever the rows' scale."""
    rows = rows.astype(np.promote_types(rows.dtype, np.float32), copy=False)
    with np.errstate(over="ignore", under="ignore", invalid="ignore"):
        squares = np.einsum("ij,ij->i", rows, rows)
    if not ((squares > 1e-20) & (squares < 1e20)).all():
        largest = np.abs(rows).max(1)
        if len(bad := np.flatnonzero(~np.isfinite(largest) | (largest == 0))):
            fault = "is all zeros, so it has no direction" if largest[bad[0]] == 0 else "holds NaN or infinity"
            raise BridgeError(f"{name}[{first_row + bad[0]}] {fault}.")
        rows = rows / largest[:, None]
        squares = np.einsum("ij,ij->i", rows, rows)
    return (rows / np.sqrt(squares)[:, None]).astype(np.float32, copy=False)


def unit_anchors(anchors: ArrayLike, dim: int, least: int = 1) -> np.ndarray:
    rows = matrix("anchors", anchors, dim)
    if len(rows) < least:
        raise BridgeError(f"anchors has {len(rows)} rows; expected {least} or more.")
    return unit_rows("anchors", rows)


def checked_shots(
    embeddings: ArrayLike, labels: ArrayLike, anchors: ArrayLike, dim: int | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Unit embeddings, integer labels and unit anchors."""
    shots = unit_rows("embeddings", matrix("embeddings", embeddings, dim))
    classes, indices = unit_anchors(anchors, shots.shape[1], least=2), np.atleast_1d(np.asarray(labels))
    if not len(shots):
        raise BridgeError("embeddings has no rows.")
    if indices.shape != (len(shots),):
        raise BridgeError(f"labels has shape {indices.shape}; expected one for each of the {len(shots)} embeddings.")
    if indices.dtype.kind not in "fiu" or not (known := np.isin(indices, np.arange(len(classes)))).all():
        wrong = indices[0] if indices.dtype.kind not in "fiu" else indices[~known][0]
        raise BridgeError(f"labels holds {wrong}; expected indices of the anchors, 0 to {len(classes) - 1}.")
    return shots, indices.astype(np.int64), classes


def answered_in_parts(embeddings: ArrayLike, dim: int, width: int, answer: Callable[[np.ndarray], np.ndarray]) -> Any:
    """`answer` gets a few unit rows at a time, and needs `width` values for each. One vector gets one row's answer."""
    rows = matrix("embeddings", embeddings, dim)
    for part in parts(len(rows), max(dim, width)):
        found = answer(unit_rows("embeddings", rows[part], part.start))
        if not part.start:
            answers = np.empty((len(rows), *found.shape[1:]), found.dtype)
        answers[part] = found
    return answers[0] if len(rows) == 1 and np.ndim(embeddings) == 1 else answers


def require_whole(name: str, value: Any, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise BridgeError(f"{name} is {value!r}; expected a whole number, {least} or more.")


def require_positive(name: str, value: Any, *, or_zero: bool = False) -> None:
    if not isinstance(value, int | float | np.number) or not (0 < value < np.inf or (or_zero and value == 0)):
        raise BridgeError(f"{name} is {value!r}; expected a finite number above 0{', or 0' * or_zero}.")
