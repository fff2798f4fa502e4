"""A model's linear layers as packed products. Layers that read one input become one product."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from bridgelib.backbones.language.lora import change_of, linear_layers, matrix_of
from bridgelib.core.linear import FrozenLinear, RoundedLinear

type Products = Mapping[tuple[str, ...], Product]  # by the names of the layers that each stands for


@torch.no_grad()
def packed_products(model: Any, sample: Tensor, *, int8: bool) -> Products:
    """Of the linear layers that the model calls on `sample`, a batch of embeddings.

    With `int8`, gradients go back in that. The head's do not: most of each row of them would round to zero.
    """
    with watching_inputs(model, linear_layers(model), lambda inputs: inputs) as inputs:
        model(inputs_embeds=sample, use_cache=False)
    readers: dict[Tensor, dict[str, nn.Module]] = {}
    for name, tensor in inputs.items():
        readers.setdefault(tensor, {})[name] = model.get_submodule(name)
    head = model.get_output_embeddings()
    return {
        tuple(own): Product(list(own.values()), sample.dtype, int8 and head not in own.values())
        for own in readers.values()
    }


def packed_forwards(products: Products) -> dict[str, Callable[[Tensor], Tensor]]:
    """A new `forward` for each layer."""
    return {
        name: partial(product.part, index) if len(names) > 1 else product
        for names, product in products.items()
        for index, name in enumerate(names)
    }


@contextmanager
def watching_inputs(
    model: nn.Module, names: Iterable[str], summary: Callable[[Tensor], Tensor]
) -> Iterator[dict[str, Tensor]]:
    """Fills with a summary of each named module's input."""
    seen: dict[str, Tensor] = {}

    def remember(name: str, _layer: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        seen[name] = summary(arguments[0])

    hooks = [model.get_submodule(name).register_forward_pre_hook(partial(remember, name)) for name in names]
    try:
        yield seen
    finally:
        for hook in hooks:
            hook.remove()


class Product:
    def __init__(self, layers: Sequence[Any], dtype: torch.dtype, int8_gradients: bool) -> None:
        matrices = [matrix_of(layer) for layer in layers]
        self._changes = list(filter(None, map(change_of, layers)))  # from LoRA, for all of the layers or none
        self._widths = [len(matrix) for matrix in matrices]
        biases = [
            matrix.new_zeros(len(matrix)) if layer.bias is None else layer.bias
            for layer, matrix in zip(layers, matrices, strict=True)
        ]
        has_bias = any(layer.bias is not None for layer in layers)
        matrix, bias = torch.cat(matrices) if len(matrices) > 1 else matrices[0], torch.cat(biases).to(dtype)
        self._packed = FrozenLinear(matrix.to(dtype), bias if has_bias else None, int8_gradients=int8_gradients)
        self._frozen: FrozenLinear | RoundedLinear = self._packed
        self._unread: dict[Tensor, dict[int, Tensor]] = {}  # by input, the parts that no layer has asked for yet

    def in_int8(self, largest: Tensor) -> Product:
        """`largest` is each input channel's largest size in a sample."""
        rounded = copy.copy(self)
        rounded._frozen, rounded._unread = self._packed.in_int8(largest), {}
        return rounded

    def __call__(self, inputs: Tensor) -> Tensor:
        rows = inputs.to(self._frozen.dtype).flatten(0, -2)
        outputs = self._frozen(rows)
        if self._changes:
            left = torch.block_diag(*(change.left for change in self._changes)).to(rows.dtype)
            right = torch.cat([change.right for change in self._changes]).to(rows.dtype)
            outputs.addmm_(rows @ right.T, left.T)
        return outputs.unflatten(0, inputs.shape[:-1])

    def part(self, index: int, inputs: Tensor) -> Tensor:
        """One layer's output. The first layer to ask has the product computed for all."""
        if index not in (parts := self._unread.pop(inputs, {})):
            # Unlike `split`, this lets the model change a part in place, as OLMo does.
            parts = dict(enumerate(self(inputs).unsafe_split_with_sizes(self._widths, -1)))
        outputs: Tensor = parts.pop(index)
        if parts:
            self._unread[inputs] = parts
        return outputs
