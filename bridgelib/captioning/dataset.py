"""One split's examples, with their features on disk."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bridgelib.backbones.language.budget import tokens_at_once
from bridgelib.backbones.language.shortlist import Shortlist
from bridgelib.captioning.guide import Guide
from bridgelib.captioning.model import Batch, CaptionModel
from bridgelib.captioning.questions import has_captions
from bridgelib.captioning.training.dropout import Dropout
from bridgelib.captioning.turns import measure
from bridgelib.core.progress import progress
from bridgelib.core.workers import side_by_side, worker_count
from bridgelib.data.corpus import Corpus, TextRow
from bridgelib.data.features.store import FeatureStore

VAL_IMAGES = 300
_SAMPLED_EXAMPLES, _GUIDE_IMAGES = 8, 50_000


def sample_of(texts: Sequence[TextRow], images: int) -> list[TextRow]:
    """The rows of at most so many images. The lowest content hashes are a fair sample, and need no seed."""
    sample = set(sorted({row.hash for row in texts})[:images])
    return [row for row in texts if row.hash in sample]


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

    @classmethod
    def train_and_val(
        cls, model: CaptionModel, store: FeatureStore, corpus: Corpus, max_tokens: int | None
    ) -> tuple[CaptionSet, CaptionSet]:
        """A sample of val is enough to choose among epochs."""
        train, val = corpus.texts_of("train"), sample_of(corpus.texts_of("val"), VAL_IMAGES)
        return cls(model, store, train, max_tokens), cls(model, store, val, max_tokens)

    def __len__(self) -> int:
        return len(self.examples)

    def answer_tokens(self, members: Iterable[int]) -> int:
        return sum(self.examples[member].answer_tokens for member in members)

    def longest_first(self, members: Iterable[int]) -> list[int]:
        return sorted(members, key=lambda member: -self.lengths[member])

    def passes(self, members: Sequence[int]) -> Iterator[list[int]]:
        """`members`, longest first, in groups that fit the token budget."""
        remaining, start = self.longest_first(members), 0
        room = self.max_tokens // worker_count(self.model.lm.runtime.device)  # The workers share the budget.
        while start < len(remaining):
            count = max(1, room // int(self.lengths[remaining[start]]))
            yield remaining[start : start + count]
            start += count

    def guide(self, loss: float) -> Guide | None:
        """From the captions. A pretrained model gets none, so that its export as a stock model answers as it does."""
        if self.model.paired.is_pretrained:
            return None
        captions: dict[str, list[Sequence[int]]] = defaultdict(list)
        for example in self.examples:
            own = (turn for turn in example.turns if self.model.prompter.is_caption(turn.prompt))
            captions[example.image] += [turn.answer[:-1] for turn in own]
        if not (images := sorted(filter(captions.get, captions))[:_GUIDE_IMAGES]):
            return None
        return Guide.fit(torch.from_numpy(self.store.pooled(images)), [captions[image] for image in images], loss)

    def in_int8(self, batch_size: int, work: float) -> AbstractContextManager[None]:
        """Within the block, steps of this size are faster. With much `work` to do, they are also compiled."""
        runtime = self.model.lm.runtime
        sample = [place * len(self) // _SAMPLED_EXAMPLES for place in range(_SAMPLED_EXAMPLES)]
        in_a_pass = max(1, batch_size // runtime.ranks.world_size // worker_count(runtime.device))
        calibration, check = sample[::2], next(self.passes(sample[1::2]))[:in_a_pass]
        return self.model.in_int8(self._inputs(calibration), self._inputs(check), work)

    @torch.no_grad()
    def shortlist(self) -> Shortlist | None:
        """For training on this set. None where it would save little, or the model's head cannot be replaced."""
        model, head = self.model, self.model.lm.model.get_output_embeddings()
        ids = {token for example in self.examples for turn in example.turns for token in turn.answer}
        used = torch.tensor(sorted(ids), device=model.lm.runtime.device)
        if not (model.scorer(1, 1).shortcuts.picks_logits and Shortlist.pays(head, used)):
            return None
        sample = self.passes(range(0, len(self), -(-len(self) // _SAMPLED_EXAMPLES)))
        logits = (model.logits(self._inputs(members), low=False) for members in sample)
        return Shortlist(head, used, torch.stack([own.softmax(-1).float().sum(0) for own in logits]).sum(0))

    def losses(self, members: Sequence[int], *, low: bool, shown: Sequence[str] | None = None) -> Tensor:
        """`shown` names, for every example of the set, an image to show in place of its own."""
        return self.model.losses(*self._inputs(members, shown), low=low)

    def training_loss(self, members: Sequence[int], dropout: Dropout | None = None, **options: Any) -> Tensor:
        """`options` are those of the model's `training_loss`."""
        images, turns = self._inputs(members)
        images = list(map(dropout, images, members, strict=True)) if dropout else images
        return self.model.training_loss((images, turns), **options)

    def summed_losses(self, *, low: bool, shown: Sequence[str] | None = None) -> np.ndarray:
        """Each example's nats, summed over its answers."""
        sums, runtime = np.zeros(len(self)), self.model.lm.runtime

        @torch.no_grad()
        def measure_pass(members: list[int]) -> None:
            losses = self.losses(members, low=low, shown=shown).cpu()
            sums[members] = [float(part.sum()) for part in losses.split([self.answer_tokens([m]) for m in members])]

        passes = runtime.ranks.share(list(self.passes(range(len(self)))))
        list(
            progress(
                "Measuring the loss", "batch", side_by_side(measure_pass, passes, runtime.device), total=len(passes)
            )
        )
        runtime.ranks.all_reduce(sums)
        return sums

    def mean_loss(self, *, low: bool) -> float:
        return float(self.summed_losses(low=low).sum() / self.answer_tokens(range(len(self))))

    def _inputs(self, members: Sequence[int], shown: Sequence[str] | None = None) -> Batch:
        images = [self.store[shown[member] if shown else self.examples[member].image] for member in members]
        return images, [self.examples[member].turns for member in members]
