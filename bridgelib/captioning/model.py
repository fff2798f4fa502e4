"""A frozen language model that sees: connector, prompt and model together."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from threading import Lock

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from bridgelib.backbones.encoder.spec import Encoded
from bridgelib.backbones.language import lora
from bridgelib.backbones.language.int8_twin import int8_scorer
from bridgelib.backbones.language.lean import Twins
from bridgelib.backbones.language.llama import is_plain_llama
from bridgelib.backbones.language.model import LanguageModel
from bridgelib.backbones.language.probe import fastest_decoder, fastest_scorer
from bridgelib.backbones.language.runner import Runner
from bridgelib.backbones.language.shortlist import Shortlist
from bridgelib.backbones.language.stored_tokenizer import definition_of
from bridgelib.backbones.language.tree import Rows, TokenTree, visibility
from bridgelib.captioning.connectors.paired import PairedConnector
from bridgelib.captioning.files import (
    CONNECTOR_FILE,
    GUIDE_FILE,
    GUIDE_FORMAT,
    LORA_FILE,
    LORA_FORMAT,
    PROMPT_FILE,
    PROMPT_FORMAT,
)
from bridgelib.captioning.guide import Guide
from bridgelib.captioning.loss import token_losses
from bridgelib.captioning.reranking import Reranker
from bridgelib.captioning.settings import PromptSettings
from bridgelib.captioning.training.clipping import with_clipped_gradients
from bridgelib.captioning.turns import Prompter, Question, Token, Turn, measure
from bridgelib.core.workers import as_one_worker

type Group = tuple[Tensor, Sequence[Turn]]  # an image's prefix, and the turns that share a row with it
type Batch = tuple[Sequence[Encoded], Sequence[Sequence[Turn]]]  # images, and each one's turns
_ROW_STEP = 64  # Rows are probed at multiples of this, so that a slightly longer one needs no new probe.
_PROBING = Lock()  # Workers wait for one probe, and do not each make their own.


class CaptionModel(nn.Module):
    """Its parameters are the connector's and the learned prompt's. The language model is not among them."""

    def __init__(self, connector: PairedConnector, lm: LanguageModel, prompter: Prompter) -> None:
        super().__init__()
        connector.require_lm(lm.backbone)
        self.paired, self.connector, self.lm = connector, connector.module, lm
        self.prompter = prompter
        self.longest_answer = 1
        self.guide: Guide | None = None
        self._trainer: Runner | None = None
        self.knows_captions: bool | None = None  # False if it was trained on questions alone; None before training
        self.offsets = nn.Parameter(torch.zeros(len(self.prompter.tokens(Question())), lm.width))
        self.to(lm.runtime.device)
        self._forget_runners()

    @classmethod
    def start(cls, connector: PairedConnector, lm: LanguageModel, settings: PromptSettings) -> CaptionModel:
        model = cls(connector, lm, Prompter.of(lm.description, settings))
        model.learn_prompt(settings.learned)
        return model

    def save(self, folder: Path) -> None:
        self.paired.save(folder / CONNECTOR_FILE)
        changes = lora.factors(self.lm.model)
        fields = {
            "text": self.prompter.text,
            "template": asdict(self.prompter.template),
            "longest_answer": self.longest_answer,
            "knows_captions": self.knows_captions,
            "lora": bool(changes),
            "guide": bool(self.guide),
        }
        arrays = {"offsets": self.offsets.detach().cpu().numpy()}
        if is_plain_llama(self.lm.backbone) and (definition := definition_of(self.lm.tokenizer)):
            arrays["tokenizer"] = np.frombuffer(definition, np.uint8)
        PROMPT_FORMAT.save_arrays(folder / PROMPT_FILE, arrays, fields)
        if changes:
            LORA_FORMAT.save_arrays(folder / LORA_FILE, changes, {})
        if self.guide:
            arrays = {name: part.numpy() for name, part in self.guide._asdict().items()}
            GUIDE_FORMAT.save_arrays(folder / GUIDE_FILE, arrays, {})

    @classmethod
    def load(cls, folder: Path, lm: LanguageModel, connector: PairedConnector | None = None) -> CaptionModel:
        """If the folder holds LoRA, `lm` is changed. `connector` is the folder's, if that was read already."""
        arrays, fields = PROMPT_FORMAT.load_arrays(folder / PROMPT_FILE)
        connector = connector or PairedConnector.load(folder / CONNECTOR_FILE)
        model = cls(connector, lm, Prompter.restored(lm.tokenizer, fields))
        model.offsets.data.copy_(torch.tensor(arrays["offsets"]))
        model.longest_answer, model.knows_captions = fields["longest_answer"], fields["knows_captions"]
        if fields["lora"]:
            lora.restore(lm.model, LORA_FORMAT.load_arrays(folder / LORA_FILE)[0])
        if fields["guide"]:
            arrays, _ = GUIDE_FORMAT.load_arrays(folder / GUIDE_FILE)
            model.guide = Guide(**{name: torch.tensor(part) for name, part in arrays.items()})
        return model

    @property
    def needs_question(self) -> bool:
        return self.knows_captions is False

    def learn_prompt(self, wanted: bool) -> None:
        """A pretrained model's prompt stays plain text, so that it can be exported as a stock model."""
        self.offsets.requires_grad_(wanted and not self.paired.is_pretrained)

    def attach_lora(self, rank: int, seed: int) -> list[nn.Parameter]:
        """LoRA's weights, to be trained. A model that has some goes on with those."""
        self._forget_runners()
        return lora.make_trainable(self.lm.model, rank, seed)

    def scorer(self, sequence: int, row: int) -> Runner:
        """The fastest way to score sequences and rows up to these lengths."""
        return self._runner(fastest_scorer, sequence, row)

    def decoder(self, sequence: int, row: int = 0) -> Runner:
        return self._runner(fastest_decoder, sequence, -(-row // _ROW_STEP) * _ROW_STEP)

    def logits(self, batch: Batch, *, low: bool) -> Tensor:
        """For each answer token, in order."""
        scorer, rows = self._scorer_and_rows(batch, low=low)
        return scorer.logits(rows)

    @contextmanager
    def in_int8(self, sample: Batch, check: Batch, work: float) -> Iterator[None]:
        """Within the block, `training_loss` comes from a twin in int8, where that works."""
        # Kernels are built for a number of threads. And so calibration rounds alike in one process and in two.
        with as_one_worker(self.lm.runtime.device):
            with torch.no_grad():
                (_, calibration), (scorer, trial) = map(self._scorer_and_rows, (sample, check))
            self._trainer = int8_scorer(self._twins, scorer, calibration, trial, work)
        try:
            with torch.compiler.set_stance("eager_on_recompile"):  # A rare shape is not worth compiling again.
                yield
        finally:
            self._trainer = None

    def losses(self, images: Sequence[Encoded], turns: Sequence[Sequence[Turn]], *, low: bool = False) -> Tensor:
        """Nats for each answer token."""
        return token_losses(self.logits((images, turns), low=low), self._targets(turns))

    def training_loss(
        self,
        batch: Batch,
        *,
        low: bool,
        shortlist: Shortlist | None = None,
        clip: float | None = None,
    ) -> Tensor:
        """Summed nats. With a `shortlist`, only its tokens compete. `clip` limits the images' tokens' gradients."""
        (scorer, rows), targets = self._scorer_and_rows(batch, low=low, clip=clip), self._targets(batch[1])
        targets = shortlist.columns(targets) if shortlist else targets
        return token_losses((self._trainer or scorer).logits(rows, None, shortlist), targets).sum()

    @cached_property
    def reranker(self) -> Reranker:
        return Reranker(self.paired.encoder.backbone, self.lm.runtime)

    def prefix(self, image: Encoded, question: Question = Question(), *, low: bool = False) -> Tensor:
        """All that comes before an answer, [tokens, width]."""
        return torch.cat([*self.image_prefixes([image], low), self.embed(self.prompter.tokens(question))])

    def embed(self, tokens: Sequence[Token]) -> Tensor:
        """[tokens, width], with the learned offsets."""
        ids, slots = torch.tensor(tokens, device=self.offsets.device).T
        return self.lm.embed(ids) + functional.embedding(slots, functional.pad(self.offsets, (0, 0, 1, 0)))

    def rows(self, groups: Sequence[Group]) -> Rows:
        """Each group as a tree. Wanted are the places that predict each answer, or its first token if it is unknown."""
        trees, places = [], []
        for row, (prefix, own) in enumerate(groups):
            trees.append(tree := TokenTree[Token](len(prefix)))
            places += [(row, place) for turn in own for place in tree.add(turn.inputs())[-max(1, len(turn.answer)) :]]
        texts = self.embed([token for tree in trees for token in tree.tokens])
        parts = zip(groups, texts.split([len(tree.nodes) for tree in trees]), strict=True)
        embeds = nn.utils.rnn.pad_sequence([torch.cat([prefix, text]) for (prefix, _), text in parts], batch_first=True)
        wanted = torch.tensor([row * embeds.shape[1] + place for row, place in places], device=embeds.device)
        return Rows(embeds, visibility(trees).to(embeds.device), wanted)

    def _targets(self, turns: Sequence[Sequence[Turn]]) -> Tensor:
        tokens = [token for own in turns for turn in own for token in turn.answer]
        return torch.tensor(tokens, device=self.offsets.device)

    def _scorer_and_rows(self, batch: Batch, *, low: bool = False, clip: float | None = None) -> tuple[Runner, Rows]:
        images, turns = batch
        groups: list[Group] = list(zip(self.image_prefixes(images, low, clip), turns, strict=True))
        scorer = self.scorer(*map(max, zip(*(measure(len(prefix), own) for prefix, own in groups), strict=True)))
        return scorer, self.rows(groups if scorer.shortcuts.shares_prefixes else apart(groups))

    def _runner(self, fastest: Callable[..., Runner], *lengths: int) -> Runner:
        """Longer lengths than before are probed again."""
        with _PROBING:
            runner, probed = self._runners.get(fastest, (None, lengths))
            if runner is None or (lengths := tuple(map(max, lengths, probed, strict=True))) != probed:
                self._runners[fastest] = (runner := fastest(self._twins, *lengths), lengths)
        return runner

    def _forget_runners(self) -> None:
        self._twins = Twins(self.lm)
        self._runners: dict[Callable[..., Runner], tuple[Runner, tuple[int, ...]]] = {}

    def image_prefixes(self, images: Sequence[Encoded], low: bool, clip: float | None = None) -> list[Tensor]:
        with self.lm.runtime.autocast():
            soft = self.paired.tokens(images, low=low)
        if clip:
            soft = [with_clipped_gradients(tokens, clip) for tokens in soft]
        opening = self.lm.embed(torch.tensor(self.prompter.template.opening, dtype=torch.long))
        return [torch.cat([opening, tokens]) for tokens in soft]


def apart(groups: Sequence[Group]) -> list[Group]:
    """Each turn with a row of its own."""
    return [(prefix, [turn]) for prefix, own in groups for turn in own]
