"""Products with a frozen matrix in 8-bit integers, which a recent CPU does at twice its rate in floats."""

from itertools import count
from weakref import WeakValueDictionary

import torch
from torch import Tensor
from torch.nn import functional

from bridgelib.core.devices import has_vnni

_MOST = 127
_TINY = 1e-20  # A row of zeros needs a step too.
_LEAST_OF_GELU = -0.17
# oneDNN is fast on unsigned inputs alone. These values stand for zero in them.
_ZERO, _ZERO_AFTER_GELU = 128, 16


class Int8Linear:
    """x Wᵀ + b in `dtype`. Each row of W and of x is rounded to a step of its own, so no row depends on another."""

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None = None,
        *,
        dtype: torch.dtype,
        gelu: bool = False,
        after_gelu: bool = False,
        packs_after: int = 0,
    ) -> None:
        """`gelu` is applied to the result. Inputs `after_gelu` are hardly ever negative, and get finer steps.

        W is packed after `packs_after` products. That takes as long as ten of them, and makes the later ones faster.
        """
        self._dtype, self._gelu, self._after_gelu = dtype, gelu, after_gelu
        self._bias = None if bias is None else bias.to(dtype)
        self._zero = _ZERO_AFTER_GELU if after_gelu else _ZERO
        self._steps = _weight_steps(weight)
        integers = torch.div(weight, self._steps[:, None]).round_().to(torch.int8)
        self._weight, self._until_packing = integers.T.contiguous().to_mkldnn(), count(packs_after, -1)
        self._zeros = torch.zeros(len(weight), dtype=torch.long)
        self._handle, _BY_HANDLE[id(self)] = torch.tensor([id(self)]), self

    def __call__(self, inputs: Tensor) -> Tensor:
        integers, steps = self._rounded(inputs)
        if torch.compiler.is_compiling():
            outputs = torch.ops.bridgelib.int8_product(integers, self._handle, len(self._steps), self._dtype)
        else:
            outputs = self.of_integers(integers, self._dtype)
        outputs = outputs.mul_(steps) if self._bias is None else torch.addcmul(self._bias, outputs, steps, out=outputs)
        # GELU's exact form is five times faster here than its tanh form, and they differ by far less than a step.
        return torch.ops.aten.gelu_(outputs) if self._gelu else outputs

    def add_to(self, stream: Tensor, inputs: Tensor) -> None:
        """To an fp32 `stream`, in place. Operations on mixed types would be slower."""
        integers, steps = self._rounded(inputs)
        stream.addcmul_(self.of_integers(integers, torch.float32), steps.float())
        if self._bias is not None:
            stream += self._bias.float()

    def of_integers(self, integers: Tensor, dtype: torch.dtype) -> Tensor:
        if next(self._until_packing) == 0:
            rows = self._weight.to_dense().T.contiguous()
            self._weight = torch.ops.onednn.qlinear_prepack(rows, [1024, rows.shape[1]])
        operands = (integers, 1.0, self._zero, self._weight, self._steps, self._zeros)
        return torch.ops.onednn.qlinear_pointwise(*operands, None, 1.0, 0, dtype, "none", [], "")

    def _rounded(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Unsigned bytes, and each row's step. Two of the levels are kept spare, for what bf16 rounds up."""
        zero = self._zero
        if self._after_gelu:
            steps = (_largest(inputs) / (253 - zero)).clamp_(min=-_LEAST_OF_GELU / (zero - 2)).to(self._dtype)
        else:
            steps = (_largest(inputs.abs()) / (253 - zero)).to(self._dtype)
        if torch.compiler.is_compiling():
            return (inputs.float() * steps.float().reciprocal() + (zero + 0.5)).to(torch.uint8), steps
        # Uncompiled, torch is slow to turn floats into unsigned bytes, and quick with signed integers.
        if self._after_gelu:
            halves = inputs.new_full(inputs.shape[-1:], zero + 0.5)
            return torch.addcdiv(halves, inputs, steps.to(inputs.dtype)).to(torch.int16).to(torch.uint8), steps
        return torch.div(inputs, steps.to(inputs.dtype)).round_().to(torch.int8).view(torch.uint8).add_(zero), steps


def smoothing(largest: Tensor, weight: Tensor) -> Tensor:
    """SmoothQuant (Xiao et al. 2023): a few channels are far larger than the rest, and would set every row's step.

    Each is divided by this, and its weights multiplied, so that the two sides share the difficulty. `largest` is each
    channel's largest size in a sample.
    """
    return (largest.clamp(min=1e-4) / weight.square().mean(0).sqrt().clamp(min=1e-6)).sqrt()


def _weight_steps(weight: Tensor) -> Tensor:
    """Each row's. Without VNNI, two neighbouring products are added in 16 bits, so their weights' sum must fit too."""
    largest = _largest(weight.abs()).float()
    if not has_vnni():
        pairs = functional.pad(weight, (0, weight.shape[1] % 2)).float()
        largest = largest.maximum(_largest((pairs[:, ::2] + pairs[:, 1::2]).abs_()))
    return largest[:, 0] / _MOST


def _largest(rows: Tensor) -> Tensor:
    """Each row's. Positive floats are ordered as their bits are, and torch compares integers ten times faster."""
    if torch.compiler.is_compiling():
        return rows.amax(-1, keepdim=True).clamp(min=_TINY)
    bits = rows.view(torch.int16 if rows.element_size() == 2 else torch.int32)
    return bits.amax(-1, keepdim=True).view(rows.dtype).clamp(min=_TINY)


# torch.compile cannot take packed weights as inputs. It gets a handle, so that one graph serves all the layers.
_BY_HANDLE = WeakValueDictionary[int, Int8Linear]()
torch.library.define(
    "bridgelib::int8_product", "(Tensor integers, Tensor handle, int width, ScalarType dtype) -> Tensor"
)


@torch.library.impl("bridgelib::int8_product", "cpu")
def _product(integers: Tensor, handle: Tensor, width: int, dtype: torch.dtype) -> Tensor:
    return _BY_HANDLE[int(handle)].of_integers(integers, dtype)


@torch.library.impl("bridgelib::int8_product", "meta")
def _shape_of_product(integers: Tensor, handle: Tensor, width: int, dtype: torch.dtype) -> Tensor:
    return integers.new_empty(*integers.shape[:-1], width, dtype=dtype)
