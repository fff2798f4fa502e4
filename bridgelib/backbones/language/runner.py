"""Run a language model for training and for decoding, through its own forward."""

import inspect
from typing import Any, Protocol

import torch
from torch import Tensor

from bridgelib.backbones.language.lean import WANTED, Shortcuts, Twins
from bridgelib.backbones.language.tree import Rows, last_places
from bridgelib.core.attention import additive_mask


class Decoding(Protocol):
    """Continuations of a batch of prefixes. Each prefix that is still open has the same number of beams."""

    logits: Tensor  # [prefixes * beams, vocabulary], for each beam's next token

    def advance(self, parents: Tensor, embeds: Tensor) -> None:
        """Append `embeds` [prefixes, beams, width] to the rows `parents` [prefixes, beams] of `logits`."""


class Runner:
    def __init__(self, twins: Twins, shortcuts: Shortcuts = Shortcuts()) -> None:
        self.shortcuts, self._model, self._dtype = shortcuts, twins.make(shortcuts), twins.lm.runtime.dtype
        # A model's own code may use the name that transformers had for it.
        named = inspect.signature(self._model.forward).parameters
        self._cache_name = "cache" if "cache" in named else "past_key_values"

    def logits(self, rows: Rows, cache: Any = None) -> Tensor:
        """[wanted, vocabulary]. Unless prefixes are shared, each row must hold a single sequence."""
        options = {}
        if self.shortcuts.shares_prefixes:
            mask = additive_mask(rows.visible[:, None], self._dtype)
            options = {"attention_mask": mask, "position_ids": rows.positions}
        return self.forward(rows.embeds, rows.wanted, cache, keeps=cache is not None, **options)[0]

    def start(self, prefixes: Tensor) -> Decoding:
        """`prefixes` is [prefixes, length, width], without padding."""
        shared = self.shortcuts.shares_prefixes and self.shortcuts.caches
        return _TreeDecoding(self, prefixes) if shared else _RowDecoding(self, prefixes)

    def forward(self, embeds: Tensor, wanted: Tensor, cache: Any, *, keeps: bool, **options: Any) -> tuple[Tensor, Any]:
        """The logits at the `wanted` places, and the cache if the model `keeps` one."""
        if keeps:
            options[self._cache_name] = cache
        WANTED.set(wanted)
        output = self._model(inputs_embeds=embeds.to(self._dtype), use_cache=keeps, **options)
        logits = output.logits.flatten(0, -2)
        kept = output["cache" if "cache" in output else self._cache_name] if keeps else None
        return logits if self.shortcuts.picks_logits else logits[wanted], kept


class _RowDecoding:
    """Each beam has a row of its own."""

    def __init__(self, runner: Runner, prefixes: Tensor) -> None:
        self._runner, self._sequences, self._cache = runner, prefixes, None
        self._run(prefixes)

    def advance(self, parents: Tensor, embeds: Tensor) -> None:
        parents, embeds = parents.flatten(), embeds.flatten(0, 1)[:, None]
        if self._cache is None:
            embeds = self._sequences = torch.cat([self._sequences[parents], embeds], dim=1)
        else:
            self._cache.reorder_cache(parents)
        self._run(embeds)

    def _run(self, embeds: Tensor) -> None:
        keeps = self._runner.shortcuts.caches
        self.logits, self._cache = self._runner.forward(embeds, last_places(embeds), self._cache, keeps=keeps)


class _TreeDecoding:
    """An image's beams share one cache. A beam is the set of places that it sees, so nothing is reordered."""

    def __init__(self, runner: Runner, prefixes: Tensor) -> None:
        from transformers import DynamicCache

        count, length, _ = prefixes.shape
        # Without the model's config it keeps every place. A window of its rows would not be a beam's window.
        self._runner, self._cache = runner, DynamicCache()
        causal = prefixes.new_ones(length, length, dtype=torch.bool).tril().expand(count, -1, -1)
        self._seen = causal[:, -1:]  # [prefixes, beams, places]
        self.logits = runner.logits(Rows(prefixes, causal, last_places(prefixes)), self._cache)

    def advance(self, parents: Tensor, embeds: Tensor) -> None:
        count, beams = parents.shape
        if count < len(self._seen):
            self._cache.reorder_cache(parents[:, 0] // self._seen.shape[1])
        itself = torch.eye(beams, dtype=torch.bool, device=embeds.device).expand(count, -1, -1)
        self._seen = torch.cat([self._seen.flatten(0, 1)[parents], itself], dim=-1)
        everywhere = torch.arange(count * beams, device=embeds.device)
        self.logits = self._runner.logits(Rows(embeds, self._seen, everywhere), self._cache)
