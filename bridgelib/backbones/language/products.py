"""A model's linear layers as packed products. Layers that read one input become one product."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from bridgelib.backbones.language.lora import change_of, linear_layers, matrix_of
from bridgelib.core.linear import FrozenLinear


def packed_forwards(model: Any, sample: Tensor, *, int8: bool) -> dict[str, Callable[[Tensor], Tensor]]:
    """A new `forward` for each linear layer that the model calls on `sample`, a batch of embeddings.

    With `int8`, gradients go back in that. The head's do not: most of each row of them would round to zero.
    """
    layers = linear_layers(model)
    readers: dict[int, list[str]] = {}
    inputs = _inputs_of(layers, partial(model, inputs_embeds=sample, use_cache=False))
    for name, tensor in inputs.items():
        readers.setdefault(id(tensor), []).append(name)
    forwards: dict[str, Callable[[Tensor], Tensor]] = {}
    for names in readers.values():
        own = [layers[name] for name in names]
        product = _Product(own, int8 and model.get_output_embeddings() not in own)
        for index, name in enumerate(names):
            forwards[name] = partial(product.part, index) if len(names) > 1 else product
    return forwards


@torch.no_grad()
def _inputs_of(layers: dict[str, Any], run: Callable[[], object]) -> dict[str, Tensor]:
    inputs: dict[str, Tensor] = {}

    def remember(name: str, _layer: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        inputs[name] = arguments[0]

    hooks = [layer.register_forward_pre_hook(partial(remember, name)) for name, layer in layers.items()]
    try:
        run()
    finally:
        for hook in hooks:
            hook.remove()
    return inputs


class _Product:
    def __init__(self, layers: Sequence[Any], int8_gradients: bool) -> None:
        matrices = [matrix_of(layer) for layer in layers]
        self._changes = list(filter(None, map(change_of, layers)))  # from LoRA, for all of the layers or none
        self._widths = [len(matrix) for matrix in matrices]
        biases = [
            matrix.new_zeros(len(matrix)) if layer.bias is None else layer.bias
            for layer, matrix in zip(layers, matrices, strict=True)
        ]
        has_bias = any(layer.bias is not None for layer in layers)
        matrix = torch.cat(matrices) if len(matrices) > 1 else matrices[0]
        self._frozen = FrozenLinear(matrix, torch.cat(biases) if has_bias else None, int8_gradients=int8_gradients)
        self._unread = WeakIdKeyDictionary()  # by input, the parts of its product that no layer has asked for yet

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
