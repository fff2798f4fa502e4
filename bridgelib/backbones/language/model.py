"""Load any causal language model, frozen."""

import copy
from collections.abc import Iterator
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from bridgelib.backbones.families import family_of, whole_model
from bridgelib.backbones.language.description import Description
from bridgelib.backbones.language.llama import Llama, is_plain_llama
from bridgelib.backbones.language.stored_tokenizer import StoredTokenizer
from bridgelib.backbones.pinning import Backbone
from bridgelib.core.linear import has_onednn
from bridgelib.core.runtime import Runtime

_ROWS_AT_ONCE = 8192
# Packing keeps two more copies of the weights, one for each direction. All three may take this share of the memory.
_PACKED_SHARE = 0.6


class LanguageModel:
    def __init__(self, description: Description, model: Any, runtime: Runtime) -> None:
        self.description, self.model, self.runtime = description, model, runtime
        self.backbone, self.tokenizer = description.backbone, description.tokenizer
        self.recomputes = False  # whether a layer's activations are computed again in the backward pass, not kept
        self.input_scale = 1.0
        if not self.is_own:
            self.input_scale = self._measure_input_scale()

    @classmethod
    def load(cls, backbone: Backbone, runtime: Runtime, *, trust_remote_code: bool = False) -> LanguageModel:
        from transformers import AutoModelForCausalLM

        description = Description.load(backbone, trust_remote_code=trust_remote_code)
        if family_of(backbone):
            model = text_only(whole_model(backbone, runtime.dtype))
        else:
            model = backbone.frozen(AutoModelForCausalLM, dtype=runtime.dtype, trust_remote_code=trust_remote_code)
        return cls(description, model.to(runtime.device), runtime)

    @classmethod
    def load_quickly(
        cls,
        backbone: Backbone,
        runtime: Runtime,
        *,
        trust_remote_code: bool = False,
        tokenizer: StoredTokenizer | None = None,
    ) -> LanguageModel:
        """To run and train, and not to export. With a bundle's `tokenizer`, it starts sooner still."""
        if not is_plain_llama(backbone):
            return cls.load(backbone, runtime, trust_remote_code=trust_remote_code)
        description = Description.of_llama(backbone, tokenizer) if tokenizer else Description.load(backbone)
        lm = cls(description, Llama(backbone, runtime.dtype).to(runtime.device), runtime)
        for weight in () if lm.can_pack else lm.model.parameters():
            weight.data = weight.to(runtime.dtype)
        return lm

    @property
    def is_own(self) -> bool:
        """Whether its code is ours, which takes every shortcut and needs no probe."""
        return isinstance(self.model, Llama)

    @property
    def width(self) -> int:
        return int(self.model.get_input_embeddings().weight.shape[1])

    @property
    def vocabulary_size(self) -> int:
        """Some models pad their table with rows that no token uses."""
        return min(len(self.tokenizer), len(self.model.get_input_embeddings().weight))

    @property
    def weight_count(self) -> int:
        return sum({weight.data_ptr(): weight.numel() for weight in self.model.parameters()}.values())

    @property
    def weight_bytes(self) -> int:
        return sum(map(Tensor.numel, self.model.parameters())) * self.runtime.dtype.itemsize

    @property
    def can_pack(self) -> bool:
        fits = 3 * self.weight_bytes <= _PACKED_SHARE * self.runtime.memory
        return fits and has_onednn(self.model.get_input_embeddings().weight)

    @property
    def sample_ids(self) -> Tensor:
        """One row of two ordinary tokens."""
        return torch.arange(2, device=self.runtime.device)[None] + self.vocabulary_size // 2

    def embed(self, ids: Tensor) -> Tensor:
        """In fp32, as the model takes them in `inputs_embeds`. The module is called because Gemma scales inside it."""
        return self.model.get_input_embeddings()(ids.to(self.runtime.device)).float() * self.input_scale

    def embedding_rows(self) -> Iterator[Tensor]:
        for ids in torch.arange(self.vocabulary_size).split(_ROWS_AT_ONCE):
            yield self.embed(ids)

    @torch.no_grad()
    def _measure_input_scale(self) -> float:
        """Falcon-H1, for one, scales the embeddings of `input_ids` but not `inputs_embeds`."""
        # Asking for hidden states leaves hooks in a model, which torch.compile cannot trace.
        ids, model = self.sample_ids, with_same_weights(self.model)
        from_ids, from_embeds = (
            model(**inputs, output_hidden_states=True, use_cache=False).hidden_states[0].float().norm()
            for inputs in ({"input_ids": ids}, {"inputs_embeds": self.embed(ids).to(self.runtime.dtype)})
        )
        return 1.0 if from_ids == from_embeds else float(from_ids / from_embeds)


def with_same_weights(model: Any) -> Any:
    """A copy that takes no memory for them."""
    return copy.deepcopy(model, {id(tensor): tensor for tensor in chain(model.parameters(), model.buffers())})


def text_only(model: Any) -> Any:
    """The causal model inside one that also sees, such as SmolVLM or a large Gemma 3. It shares the weights."""
    from transformers import AutoModelForCausalLM

    if (config := model.config.get_text_config()) is model.config:
        return model
    with torch.device("meta"):
        text = AutoModelForCausalLM.from_config(config)
    setattr(text, text.base_model_prefix, model.get_decoder())
    text.set_output_embeddings(model.get_output_embeddings())
    return text.eval()


def decoder_layers(model: Any) -> nn.ModuleList:
    """Those of the text, where a model also has a vision tower."""
    lists = [module for module in model.get_decoder().modules() if isinstance(module, nn.ModuleList)]
    return max(lists, key=lambda layers: sum(map(Tensor.numel, layers.parameters())), default=nn.ModuleList())
