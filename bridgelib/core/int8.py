"""Products with a frozen matrix in 8-bit integers, which a CPU with VNNI or AMX does at twice the rate of bf16."""

import torch
from torch import Tensor
from torch.nn import functional

_MOST = 127
_TINY = 1e-20  # A row of zeros needs a step too.
_LEAST_OF_GELU = -0.17
# oneDNN is fast on unsigned inputs alone. These values stand for zero in them.
_ZERO, _ZERO_AFTER_GELU = 128, 16


class Int8Linear:
    """x Wᵀ + b in bf16. Each row of W and of x is rounded to a step of its own, so no row depends on another."""

    def __init__(
        self, weight: Tensor, bias: Tensor | None = None, *, gelu: bool = False, after_gelu: bool = False
    ) -> None:
        """`gelu` is applied to the result. Inputs `after_gelu` are hardly ever negative, and get finer steps."""
        self._bias, self._gelu, self._after_gelu = None if bias is None else bias.bfloat16(), gelu, after_gelu
        self._steps = _largest(weight.abs())[:, 0].float() / _MOST
        integers = torch.div(weight, self._steps[:, None]).round_().to(torch.int8).contiguous()
        self._weight = torch.ops.onednn.qlinear_prepack(integers, [1024, weight.shape[1]])
        self._zeros = torch.zeros(len(weight), dtype=torch.long)

    def __call__(self, inputs: Tensor) -> Tensor:
        # Two of the levels are kept spare, for what bf16 rounds up.
        if self._after_gelu:
            zero = _ZERO_AFTER_GELU
            steps = (_largest(inputs) / (253 - zero)).clamp_(min=-_LEAST_OF_GELU / (zero - 2)).bfloat16()
        else:
            zero, steps = _ZERO, (_largest(inputs.abs()) / (253 - _ZERO)).bfloat16()
        levels = torch.div(inputs, steps.to(inputs.dtype)).round_()
        # torch is slow to turn floats into unsigned bytes, and quick with signed ones.
        integers = (
            levels.to(torch.int16).to(torch.uint8) if self._after_gelu else levels.to(torch.int8).view(torch.uint8)
        ).add_(zero)
        outputs = torch.ops.onednn.qlinear_pointwise(
            integers, 1.0, zero, self._weight, self._steps, self._zeros, None, 1.0, 0, torch.bfloat16, "none", [], ""
        ).mul_(steps)
        if self._bias is not None:
            outputs.add_(self._bias)
        # GELU's exact form is five times faster here than its tanh form, and they differ by far less than a step.
        return functional.gelu(outputs) if self._gelu else outputs


def _largest(rows: Tensor) -> Tensor:
    """Each row's. Positive floats are ordered as their bits are, and torch compares integers ten times faster."""
    bits = rows.view(torch.int16 if rows.element_size() == 2 else torch.int32)
    return bits.amax(-1, keepdim=True).view(rows.dtype).clamp(min=_TINY)
