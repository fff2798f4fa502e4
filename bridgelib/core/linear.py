"""Products with a matrix that never changes."""

import platform
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from bridgelib.core.int8 import Int8Linear, smoothing

type LinearMap = Callable[[Tensor], Tensor]


def has_onednn(matrix: Tensor) -> bool:
    """Whether oneDNN's packed operators serve this matrix. They are tested on x86 alone."""
    on_x86 = matrix.device.type == "cpu" and platform.machine() in ("x86_64", "AMD64")
    if not (on_x86 and torch.backends.mkldnn.is_available()):
        return False
    if matrix.dtype == torch.bfloat16:
        return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
    return matrix.dtype == torch.float32


class FrozenLinear:
    """x Wᵀ + b, with W laid out once in the order that the CPU's kernel reads it. Gradients flow to x."""

    def __init__(
        self, weight: Tensor, bias: Tensor | None = None, *, gelu: bool = False, int8_gradients: bool = False
    ) -> None:
        """`gelu` applies its tanh form to the result, and is for inference only."""
        self.dtype, self._int8_gradients = weight.dtype, int8_gradients
        self._bias, self._gelu, self._packed = bias, gelu, has_onednn(weight)
        self._weight = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), 1024) if self._packed else weight

    def __call__(self, inputs: Tensor) -> Tensor:
        inputs = inputs.to(self.dtype)
        if not self._packed:
            outputs = functional.linear(inputs, self._weight, self._bias)
            return functional.gelu(outputs, approximate="tanh") if self._gelu else outputs
        if inputs.requires_grad and torch.is_grad_enabled():
            return _PackedProduct.apply(inputs, self, self.transposed)
        then, form = ("gelu", "tanh") if self._gelu else ("none", "")
        return torch.ops.mkldnn._linear_pointwise(inputs, self._weight, self._bias, then, [], form)

    def add_to(self, stream: Tensor, inputs: Tensor) -> None:
        stream += self(inputs)

    @cached_property
    def transposed(self) -> LinearMap:
        """x W, which carries a gradient back."""
        weight = self._weight.to_dense().T.contiguous()
        return Int8Linear(weight, dtype=self.dtype) if self._int8_gradients else FrozenLinear(weight)

    def in_int8(self, largest: Tensor) -> RoundedLinear:
        """`largest` is each input channel's largest size in a sample."""
        return RoundedLinear(self._weight.to_dense(), self._bias, largest, self.transposed)


class RoundedLinear:
    """A FrozenLinear whose result, too, is from a product in int8."""

    def __init__(self, weight: Tensor, bias: Tensor | None, largest: Tensor, transposed: LinearMap) -> None:
        divisors = smoothing(largest, weight.float())
        self.dtype, self._factors, self._transposed = weight.dtype, 1 / divisors, transposed
        self._product = Int8Linear(weight * divisors, bias, dtype=self.dtype)

    def __call__(self, inputs: Tensor) -> Tensor:
        return _PackedProduct.apply(inputs, self._smoothed_product, self._transposed)

    def _smoothed_product(self, inputs: Tensor) -> Tensor:
        return self._product(inputs * self._factors)


class _PackedProduct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, product: LinearMap, transposed: LinearMap) -> Tensor:
        context.transposed = transposed
        return product(inputs)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return context.transposed(gradient), None, None
