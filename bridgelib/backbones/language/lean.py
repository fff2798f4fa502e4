"""A twin of a language model: its own code and weights, with leaner parts in place of some of its modules.

Nothing here names an architecture. The probe decides which parts a model can take.
"""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from bridgelib.backbones.language.model import LanguageModel, decoder_layers, with_same_weights
from bridgelib.backbones.language.norms import lean_forwards
from bridgelib.backbones.language.products import Products, packed_forwards, packed_products
from bridgelib.backbones.language.shortlist import SHORTLIST
from bridgelib.core.attention import attend_in_groups

WANTED: ContextVar[Tensor] = ContextVar("wanted")  # the places that need logits, counted through all rows
_ATTENTION = "bridgelib"


@dataclass(frozen=True)
class Shortcuts:
    """With all off, a model runs as transformers runs it."""

    picks_logits: bool = False  # The head runs only where a token is predicted.
    shares_prefixes: bool = False  # Sequences that start alike share a row, and beams share a cache.
    caches: bool = False  # Decoding keeps keys and values.
    lean_attention: bool = False
    lean_norms: bool = False
    packs: bool = False  # Linear layers are packed products, and the residual stream is fp32.


class Twins:
    """Makes the twins of one model. They share the packed weights, which are those of the time of the first twin."""

    def __init__(self, lm: LanguageModel) -> None:
        self.lm = lm

    def make(self, shortcuts: Shortcuts) -> Any:
        twin = with_same_weights(self.lm.model)
        forwards = self._norms if shortcuts.lean_norms else {}
        if shortcuts.packs:
            forwards = forwards | packed_forwards(self.products)
        for name, forward in forwards.items():
            twin.set_submodule(name, _StandIn(twin.get_submodule(name), forward))
        for layer in decoder_layers(twin):
            layer.forward = partial(self._run_layer, layer.forward, shortcuts.packs)
        if shortcuts.picks_logits:
            head = twin.get_output_embeddings()
            head.forward = partial(_run_head, head.forward)
        if shortcuts.lean_attention and not self.lm.is_own:
            _use_lean_attention(twin)
        return twin

    @cached_property
    def _norms(self) -> dict[str, Callable[[Tensor], Tensor]]:
        return lean_forwards(self.lm.model, self.lm.runtime.dtype)

    @cached_property
    def products(self) -> Products:
        lm = self.lm
        return packed_products(lm.model, lm.embed(lm.sample_ids).to(lm.runtime.dtype), int8=lm.runtime.int8)

    def call_layer(self, layer: Callable[..., Any], /, *inputs: Any, **options: Any) -> Any:
        return layer(*inputs, **options)

    def _run_layer(self, layer: Callable[..., Any], widens: bool, /, *inputs: Any, **options: Any) -> Any:
        if widens and inputs:
            inputs = (inputs[0].float(), *inputs[1:])
        # transformers' own checkpointing works only in training mode, which would turn dropout on.
        if self.lm.recomputes and torch.is_grad_enabled():
            return checkpoint(partial(self.call_layer, layer, **options), *inputs, use_reentrant=False)
        return self.call_layer(layer, *inputs, **options)


class _StandIn(nn.Module):
    """A module's attributes, with another forward. If that were only patched in, each layer would be compiled anew."""

    def __init__(self, module: nn.Module, run: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        vars(self).update({name: value for name, value in vars(module).items() if name != "forward"})
        self.run = run

    def forward(self, inputs: Tensor) -> Tensor:
        return self.run(inputs)


def _run_head(head: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    """The model still finishes the logits itself: Gemma2, Granite and others cap or scale them after the head."""
    shortlist = SHORTLIST.get()
    return (shortlist.head if shortlist else head)(inputs.flatten(0, 1)[WANTED.get()][None])


def _use_lean_attention(model: Any) -> None:
    from transformers import AttentionInterface, AttentionMaskInterface

    AttentionInterface.register(_ATTENTION, _attention)
    AttentionMaskInterface.register(_ATTENTION, AttentionMaskInterface()["eager"])
    model.config._attn_implementation = _ATTENTION


def _attention(
    _module: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor, **options: Any
) -> tuple[Tensor, None]:
    if options.get("softcap") or attention_mask is None:  # A cap changes only large scores, which the probe could miss.
        raise NotImplementedError("a cap on the scores, or no mask")
    return attend_in_groups(query, key, value, attention_mask, options.get("scaling")), None
