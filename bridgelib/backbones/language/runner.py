"""Run a language model for training and for decoding, through its own forward."""

import inspect
from typing import Any

import torch
from torch import Tensor

from bridgelib.backbones.language.lean import WANTED, Shortcuts, Twins
from bridgelib.backbones.language.llama import Cache, Llama
from bridgelib.backbones.language.shortlist import SHORTLIST, Shortlist
from bridgelib.backbones.language.tree import Rows
from bridgelib.core.attention import additive_mask


class Runner:
    def __init__(self, twins: Twins, shortcuts: Shortcuts = Shortcuts()) -> None:
        self.shortcuts, self.model, self._dtype = shortcuts, twins.make(shortcuts), twins.lm.runtime.dtype
        # A model's own code may use the name that transformers had for it.
        named = inspect.signature(self.model.forward).parameters
        self._cache_name = "cache" if "cache" in named else "past_key_values"

    def logits(self, rows: Rows, cache: Any = None, shortlist: Shortlist | None = None) -> Tensor:
        """[wanted, vocabulary]. Unless prefixes are shared, each row must hold a single sequence."""
        options: dict[str, Any] = {"shortlist": shortlist}
        if self.shortcuts.shares_prefixes:
            mask = additive_mask(rows.visible[:, None], self._dtype)
            options |= {"attention_mask": mask, "position_ids": rows.positions}
        return self.forward(rows.embeds, rows.wanted, cache, keeps=cache is not None, **options)[0]

    @property
    def decodes_trees(self) -> bool:
        return self.shortcuts.shares_prefixes and self.shortcuts.caches

    def new_cache(self) -> Any:
        if isinstance(self.model, Llama):
            return Cache()
        from transformers import DynamicCache

        # Without the model's config it keeps every place. A window of a row would not be a beam's window.
        return DynamicCache()

    def start(self, rows: Rows) -> _TreeDecoding | _RowDecoding:
        """Go on from each wanted place. Unless this decodes trees, each row must be one sequence, without padding."""
        return _TreeDecoding(self, rows) if self.decodes_trees else _RowDecoding(self, rows.embeds)

    def forward(
        self,
        embeds: Tensor,
        wanted: Tensor,
        cache: Any,
        *,
        keeps: bool,
        shortlist: Shortlist | None = None,
        **options: Any,
    ) -> tuple[Tensor, Any]:
        """The logits at the `wanted` places, and the cache if the model `keeps` one."""
        if keeps:
            options[self._cache_name] = cache
        WANTED.set(wanted)
        SHORTLIST.set(shortlist)
        output = self.model(inputs_embeds=embeds.to(self._dtype), use_cache=keeps, **options)
        logits = output["logits"].flatten(0, -2)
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
        self.logits, self._cache = self._runner.forward(embeds, Rows.of(embeds).wanted, self._cache, keeps=keeps)


class _TreeDecoding:
    """All that follows an image shares one row of the cache. A beam is the set of places that it sees."""

    def __init__(self, runner: Runner, rows: Rows) -> None:
        self._runner, self._cache = runner, runner.new_cache()
        self._run(rows)

    def advance(self, parents: Tensor, embeds: Tensor) -> None:
        parents, embeds = parents.flatten(), embeds.flatten(0, 1)
        still_open, rows, counts = self._rows[parents].unique_consecutive(return_inverse=True, return_counts=True)
        if len(still_open) < self._count:
            self._cache.reorder_cache(still_open)
        count, width = len(still_open), int(counts.max())
        wanted = rows * width + torch.arange(len(rows), device=rows.device) - (counts.cumsum(0) - counts)[rows]

        def padded(values: Tensor) -> Tensor:
            return values.new_zeros(count * width, values.shape[1]).index_put_((wanted,), values).view(count, width, -1)

        itself = torch.eye(width, dtype=torch.bool, device=rows.device).expand(count, -1, -1)
        self._run(Rows(padded(embeds), torch.cat([padded(self._seen[parents]), itself], dim=-1), wanted))

    def _run(self, rows: Rows) -> None:
        self._count, length, _ = rows.embeds.shape
        self._rows, self._seen = rows.wanted // length, rows.visible.flatten(0, 1)[rows.wanted]  # of each beam
        self.logits = self._runner.logits(rows, self._cache)
