"""Load any causal language model, frozen."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from bridgelib.backbones.language.description import Description
from bridgelib.backbones.pinning import Backbone
from bridgelib.core.runtime import Runtime

_ROWS_AT_ONCE = 8192


class LanguageModel:
    def __init__(self, description: Description, model: Any, runtime: Runtime) -> None:
        self.description, self.model, self.runtime = description, model, runtime
        self.backbone, self.tokenizer = description.backbone, description.tokenizer
        self.recomputes = False  # whether a layer's activations are computed again in the backward pass, not kept
        for layer in _decoder_layers(model):
            layer.forward = partial(self.run_layer, layer.forward)
        self.input_scale = 1.0
        self.input_scale = self._measure_input_scale()

    @classmethod
    def load(cls, backbone: Backbone, runtime: Runtime, *, trust_remote_code: bool = False) -> "LanguageModel":
        from transformers import AutoModelForCausalLM

        description = Description.load(backbone, trust_remote_code=trust_remote_code)
        model = backbone.frozen(AutoModelForCausalLM, dtype=runtime.dtype, trust_remote_code=trust_remote_code)
        return cls(description, model.to(runtime.device), runtime)

    @property
    def width(self) -> int:
        return int(self.model.get_input_embeddings().weight.shape[1])

    @property
    def vocabulary_size(self) -> int:
        """Some models pad their table with rows that no token uses."""
        return min(len(self.tokenizer), len(self.model.get_input_embeddings().weight))

    def embed(self, ids: Tensor) -> Tensor:
        """In fp32, as the model takes them in `inputs_embeds`. The module is called because Gemma scales inside it."""
        return self.model.get_input_embeddings()(ids.to(self.runtime.device)).float() * self.input_scale

    def run_layer(self, layer: Callable[..., Any], /, *inputs: Any, **options: Any) -> Any:
        """transformers' own checkpointing works only in training mode, which would turn dropout on."""
        if self.recomputes and torch.is_grad_enabled():
            return checkpoint(partial(layer, **options), *inputs, use_reentrant=False)
        return layer(*inputs, **options)

    def embedding_rows(self) -> Iterator[Tensor]:
        for ids in torch.arange(self.vocabulary_size).split(_ROWS_AT_ONCE):
            yield self.embed(ids)

    @torch.no_grad()
    def _measure_input_scale(self) -> float:
        """Falcon-H1, for one, scales the embeddings of `input_ids` but not `inputs_embeds`."""
        ids = torch.arange(2, device=self.runtime.device)[None] + self.vocabulary_size // 2
        from_ids, from_embeds = (
            self.model(**inputs, output_hidden_states=True, use_cache=False).hidden_states[0].float().norm()
            for inputs in ({"input_ids": ids}, {"inputs_embeds": self.embed(ids).to(self.runtime.dtype)})
        )
        return 1.0 if from_ids == from_embeds else float(from_ids / from_embeds)


def _decoder_layers(model: nn.Module) -> nn.ModuleList:
    lists = [module for module in model.modules() if isinstance(module, nn.ModuleList)]
    return max(lists, key=lambda layers: sum(map(Tensor.numel, layers.parameters())), default=nn.ModuleList())
