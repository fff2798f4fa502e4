"""LoRA: low-rank changes to a language model's matrices.

A change stays beside its matrix. Added to it in bf16, much of it would be rounded away.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

_SCALING = 2.0  # alpha / rank, as is usual


class Change(nn.Module):
    """The matrix [outputs, inputs] gains `left @ right`. In fp32, because bf16 would round small steps away."""

    def __init__(self, left: Tensor, right: Tensor) -> None:
        super().__init__()
        self.up, self.right = nn.Parameter(left / _SCALING), nn.Parameter(right.contiguous())

    @property
    def left(self) -> Tensor:
        return self.up * _SCALING


def linear_layers(model: nn.Module) -> dict[str, Any]:
    """By name. A subclass with a forward of its own, such as a router, is not one."""
    # They are told by name, because importing GPT-2's class takes a second.
    plain = ("Linear.forward", "Conv1D.forward", "_Linear.forward")
    return {name: module for name, module in model.named_modules() if type(module).forward.__qualname__ in plain}


def matrix_of(layer: Any) -> Tensor:
    """[outputs, inputs]. GPT-2's layers keep the transpose."""
    return layer.weight if isinstance(layer, nn.Linear) else layer.weight.T


def change_of(layer: Any) -> Change | None:
    return getattr(layer, "change", None)


def make_trainable(model: Any, rank: int, seed: int) -> list[nn.Parameter]:
    """The model's changes. If it has none, each linear layer of its text decoder gets one that starts at zero."""
    layers = linear_layers(model).values()
    if not any(map(change_of, layers)):
        of_text, generator = set(model.get_decoder().modules()), torch.Generator().manual_seed(seed)
        for layer in layers:
            if layer in of_text and layer is not model.get_output_embeddings():
                outputs, inputs = matrix_of(layer).shape
                right = torch.empty(rank, inputs).uniform_(-(inputs**-0.5), inputs**-0.5, generator=generator)
                _give(layer, torch.zeros(outputs, rank), right)
    return list(nn.ModuleList(filter(None, map(change_of, layers))).requires_grad_().parameters())


def factors(model: nn.Module) -> dict[str, np.ndarray]:
    """For each changed layer, "name/left" and "name/right", whose product is what its `weight` gains."""
    found: dict[str, np.ndarray] = {}
    for name, layer in linear_layers(model).items():
        if change := change_of(layer):
            left, right = (factor.detach().cpu().numpy() for factor in _as_stored(layer, change.left, change.right))
            found |= {f"{name}/left": left, f"{name}/right": right}
    return found


def restore(model: nn.Module, stored: Mapping[str, np.ndarray]) -> None:
    """The reverse of `factors`."""
    for name in {key.partition("/")[0] for key in stored}:
        layer = model.get_submodule(name)
        _give(layer, *_as_stored(layer, torch.tensor(stored[f"{name}/left"]), torch.tensor(stored[f"{name}/right"])))


@torch.no_grad()
def merge(model: nn.Module) -> None:
    """Add each change to its matrix, which leaves a stock model. It should be in fp32."""
    for layer in linear_layers(model).values():
        if change := change_of(layer):
            layer.weight.data = (layer.weight + torch.matmul(*_as_stored(layer, change.left, change.right))).to(
                layer.weight
            )
            del layer.change, layer.forward


def _as_stored(layer: Any, left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    """Factors of the layer's `weight` from those of its matrix, or the other way."""
    return (left, right) if isinstance(layer, nn.Linear) else (right.T, left.T)


def _give(layer: Any, left: Tensor, right: Tensor) -> None:
    layer.change = Change(left.contiguous(), right).requires_grad_(False).to(layer.weight.device)
    layer.forward = partial(_changed_forward, layer)


def _changed_forward(layer: Any, inputs: Tensor) -> Tensor:
    left, right = layer.change.left.to(inputs.dtype), layer.change.right.to(inputs.dtype)
    return type(layer).forward(layer, inputs) + functional.linear(functional.linear(inputs, right), left)
