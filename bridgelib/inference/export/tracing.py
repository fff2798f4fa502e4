"""Run NumPy code on a torch tensor, so that the ONNX exporter can record a classifier's own head.

This covers the operations that the head uses, in fp32. Any other fails the export.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.lib.mixins import NDArrayOperatorsMixin
from torch import Tensor

_TORCH_NAMES = {"power": torch.pow, "norm": torch.linalg.vector_norm}  # The other functions have NumPy's names.


class Traced(NDArrayOperatorsMixin):
    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    def __array_ufunc__(self, function: Any, method: str, *inputs: Any, **options: Any) -> Traced:
        operands = (own if isinstance(own, Traced) else np.asarray(own, np.float32) for own in inputs)
        return _call(_in_torch(function), *operands, **options)

    def __array_function__(self, function: Any, types: Any, inputs: Any, options: Any) -> Traced:
        return _call(_in_torch(function), *inputs, **options)

    def __getitem__(self, index: Any) -> Traced:
        return _call(Tensor.__getitem__, self, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        self.tensor[_plain(index)] = _plain(value)

    def max(self, axis: int, keepdims: bool = False) -> Traced:
        return Traced(self.tensor.amax(axis, keepdims))

    def min(self, axis: int, keepdims: bool = False) -> Traced:
        return Traced(self.tensor.amin(axis, keepdims))

    def sum(self, axis: int, keepdims: bool = False) -> Traced:
        return Traced(self.tensor.sum(axis, keepdims))

    def clip(self, least: float, most: float) -> Traced:
        return Traced(self.tensor.clamp(least, most))

    def copy(self) -> Traced:
        return Traced(self.tensor.clone())

    def astype(self, kind: Any) -> Traced:
        return self


def _in_torch(function: Any) -> Any:
    return _TORCH_NAMES.get(function.__name__) or getattr(torch, function.__name__)


def _call(function: Callable[..., Tensor], *inputs: Any, **options: Any) -> Traced:
    return Traced(function(*map(_plain, inputs), **options))


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(_plain, value))
    if isinstance(value, np.ndarray):
        return torch.tensor(value, dtype=torch.float32 if value.dtype.kind == "f" else None)
    return value.tensor if isinstance(value, Traced) else value
