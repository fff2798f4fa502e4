"""One split's examples, with their features on disk."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from bridgelib.backbones.encoder.spec import Encoded
from bridgelib.backbones.language.budget import tokens_at_once
from bridgelib.backbones.language.shortlist import Shortlist
from bridgelib.captioning.model import CaptionModel
from bridgelib.captioning.questions import has_captions
from bridgelib.captioning.turns import Turn, measure
from bridgelib.core.progress import progress
from bridgelib.data.corpus import TextRow
from bridgelib.data.features.store import FeatureStore

_SAMPLED_EXAMPLES = 8


class CaptionSet:
    def __init__(
        self,
        model: CaptionModel,
        store: FeatureStore,
        texts: Sequence[TextRow],
        max_tokens: int | None = None,
    ) -> None:
        """A pass holds about `max_tokens` tokens."""
        model.paired.require_encoder(store.spec)
        self.model, self.store, self.max_tokens = model, store, max_tokens or tokens_at_once(model.lm)
        self.examples, self.has_captions = model.prompter.examples(texts), has_captions(texts)
        prefixes = [
            model.prompter.prefix_length(model.paired.token_count(store.grid(example.image)))
            for example in self.examples
        ]
        sequences, rows = np.array(
            [measure(prefix, example.turns) for prefix, example in zip(prefixes, self.examples, strict=True)]
        ).T
        # Probing now refuses a sequence past the context before any long work.
        shared = model.scorer(int(sequences.max()), int(rows.max())).shortcuts.shares_prefixes
        self.lengths: np.ndarray = rows if shared else sequences * [len(example.turns) for example in self.examples]

    def __len__(self) -> int:
        return len(self.examples)

    def answer_tokens(self, members: Iterable[int]) -> int:
        return sum(self.examples[member].answer_tokens for member in members)

    def longest_first(self, members: Iterable[int]) -> list[int]:
        return sorted(members, key=lambda member: -self.lengths[member])

    def passes(self, members: Sequence[int]) -> Iterator[list[int]]:
        """`members`, longest first, in groups that fit the token budget."""
        remaining, start = self.longest_first(members), 0
        while start < len(remaining):
            count = max(1, self.max_tokens // int(self.lengths[remaining[start]]))
            yield remaining[start : start + count]
            start += count

    @torch.no_grad()
    def shortlist(self) -> Shortlist | None:
        """For training on this set. None where it would save little, or the model's head cannot be replaced."""
        model, head = self.model, self.model.lm.model.get_output_embeddings()
        ids = {token for example in self.examples for turn in example.turns for token in turn.answer}
        used = torch.tensor(sorted(ids), device=model.lm.runtime.device)
        if not (model.scorer(1, 1).shortcuts.picks_logits and Shortlist.pays(head, used)):
            return None
        sample = self.passes(range(0, len(self), -(-len(self) // _SAMPLED_EXAMPLES)))
        logits = (model.logits(*self._inputs(members), low=False) for members in sample)
        return Shortlist(head, used, torch.stack([own.softmax(-1).float().sum(0) for own in logits]).sum(0))

    def losses(
        self,
        members: Sequence[int],
        *,
        low: bool,
        shown: Sequence[str] | None = None,
        shortlist: Shortlist | None = None,
    ) -> Tensor:
        """`shown` names, for every example of the set, an image to show in place of its own."""
        return self.model.losses(*self._inputs(members, shown), low=low, shortlist=shortlist)

    @torch.no_grad()
    def summed_losses(self, *, low: bool, shown: Sequence[str] | None = None) -> np.ndarray:
        """Each example's nats, summed over its answers."""
        sums, ranks = np.zeros(len(self)), self.model.lm.runtime.ranks
        for members in progress("Measuring the loss", "batch", ranks.share(list(self.passes(range(len(self)))))):
            losses = self.losses(members, low=low, shown=shown).cpu()
            sums[members] = [float(part.sum()) for part in losses.split([self.answer_tokens([m]) for m in members])]
        ranks.all_reduce(sums)
        return sums

    def mean_loss(self, *, low: bool) -> float:
        return float(self.summed_losses(low=low).sum() / self.answer_tokens(range(len(self))))

    def _inputs(
        self, members: Sequence[int], shown: Sequence[str] | None = None
    ) -> tuple[list[Encoded], list[Sequence[Turn]]]:
        images = [self.store[shown[member] if shown else self.examples[member].image] for member in members]
        return images, [self.examples[member].turns for member in members]
