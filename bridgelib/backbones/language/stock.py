"""Run a model through its own forward. Each shortcut can be off; with all off, this is the plain path."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from bridgelib.backbones.language.tree import Rows
from bridgelib.core.attention import additive_mask


@dataclass(frozen=True)
class StockRunner:
    model: Any
    shares_prefixes: bool = False
    picks_logits: bool = False
    caches: bool = False

    def forward(self, embeds: Tensor, **options: Any) -> Any:
        return self.model(inputs_embeds=embeds.to(self.model.dtype), **options)

    def logits(self, rows: Rows) -> Tensor:
        options: dict[str, Any] = {"use_cache": False}
        if self.shares_prefixes:
            options["attention_mask"] = additive_mask(rows.visible[:, None], self.model.dtype)
            options["position_ids"] = rows.positions
        if not self.picks_logits:
            return self.forward(rows.embeds, **options).logits.flatten(0, 1)[rows.wanted]
        # The model applies its own head: Gemma2, Granite and others cap or scale after it.
        places, order = rows.wanted.unique(return_inverse=True)
        keep = torch.zeros_like(rows.visible[..., 0])
        keep.view(-1)[places] = True
        return self.forward(rows.embeds, logits_to_keep=keep, **options).logits[order]

    def start(self, prefixes: Tensor) -> "_StockDecoding":
        return _StockDecoding(self, prefixes)


class _StockDecoding:
    def __init__(self, runner: StockRunner, prefixes: Tensor) -> None:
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
        options: dict[str, Any] = {"logits_to_keep": 1} if self._runner.picks_logits else {}
        if self._runner.caches:
            output = self._runner.forward(embeds, use_cache=True, cache=self._cache, **options)
            self._cache = output.cache
        else:
            output = self._runner.forward(embeds, use_cache=False, **options)
        self.logits: Tensor = output.logits[:, -1]
