"""A model's norms, in fewer passes over memory. Each model has a class of its own, so they are told by what they do."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_GAIN_PROBE = 2.0**20  # so large that epsilon makes no difference


@torch.no_grad()
def lean_forwards(model: nn.Module, dtype: torch.dtype) -> dict[str, Callable[[Tensor], Tensor]]:
    """A new `forward` for each norm, which takes any precision and gives `dtype`."""
    found = {name: _lean_forward(module, dtype) for name, module in model.named_modules()}
    return {name: forward for name, forward in found.items() if forward}


def _lean_forward(module: Any, dtype: torch.dtype) -> Callable[[Tensor], Tensor] | None:
    if type(module) is nn.LayerNorm:
        gain, bias = (None if part is None else part.float() for part in (module.weight, module.bias))
        return lambda x: functional.layer_norm(x.float(), module.normalized_shape, gain, bias, module.eps).to(dtype)
    epsilon, weights = getattr(module, "variance_epsilon", getattr(module, "eps", None)), list(module.parameters())
    if not isinstance(epsilon, float) or len(weights) != 1 or weights[0].ndim != 1:
        return None
    ramp = torch.arange(1.0, len(weights[0]) + 1, device=weights[0].device)[None, None]
    try:
        # Gemma's gain is one more than its weight, so the gain is read from the output.
        gain = module(torch.full_like(ramp, _GAIN_PROBE)).flatten().float()
        lean = partial(_rms_norm, gain=gain, epsilon=epsilon)
        agrees = torch.allclose(lean(ramp, dtype=torch.float32), module(ramp).float(), rtol=1e-4)
    except TypeError, RuntimeError:  # It wants a gate, or another shape.
        return None
    takes_one_input = module.forward.__code__.co_argcount == 2
    return partial(lean, dtype=dtype) if agrees and takes_one_input else None


def _rms_norm(stream: Tensor, *, gain: Tensor, epsilon: float, dtype: torch.dtype) -> Tensor:
    if stream.device.type != "cpu":  # GPUs have one kernel for it.
        return functional.rms_norm(stream.float(), gain.shape, gain, epsilon).to(dtype)
    return _RootMeanSquare.apply(stream, gain, epsilon, dtype)


class _RootMeanSquare(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, stream: Tensor, gain: Tensor, epsilon: float, dtype: torch.dtype) -> Tensor:
        stream = stream.float()
        scale = torch.linalg.vector_norm(stream, dim=-1, keepdim=True).square_().div_(len(gain)).add_(epsilon).rsqrt_()
        context.save_for_backward(stream, scale, gain)
        return (stream * scale).mul_(gain).to(dtype)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        stream, scale, gain = context.saved_tensors
        gradient = gradient.to(torch.float32, copy=True).mul_(gain)
        along = (gradient * stream).mean(-1, keepdim=True).mul_(scale.square())
        return gradient.addcmul_(stream, along, value=-1).mul_(scale), None, None, None
