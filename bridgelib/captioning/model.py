"""A frozen language model that sees: connector, prompt and model together."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from operator import add
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from bridgelib.backbones.encoder.spec import Encoded
from bridgelib.backbones.language import lora
from bridgelib.backbones.language.lean import Twins
from bridgelib.backbones.language.model import LanguageModel
from bridgelib.backbones.language.probe import fastest_decoder, fastest_scorer
from bridgelib.backbones.language.runner import Runner
from bridgelib.backbones.language.tree import Rows, TokenTree, visibility
from bridgelib.captioning.connectors.paired import PairedConnector
from bridgelib.captioning.files import CONNECTOR_FILE, LORA_FILE, LORA_FORMAT, PROMPT_FILE, PROMPT_FORMAT
from bridgelib.captioning.loss import token_losses
from bridgelib.captioning.search import beam_search
from bridgelib.captioning.settings import DecodeSettings, PromptSettings
from bridgelib.captioning.turns import Prompter, Question, Token, Turn, in_rows, measure

Group = tuple[Tensor, Sequence[Turn]]  # an image's prefix, and the turns that share a row with it
_LEAST_FILL = 0.75  # In a decoding batch, the shortest row is this share of the longest.
_ROW_STEP = 64  # Rows are probed at multiples of this, so that a slightly longer one needs no new probe.


class CaptionModel(nn.Module):
    """Its parameters are the connector's and the learned prompt's. The language model is not among them."""

    def __init__(self, connector: PairedConnector, lm: LanguageModel, prompter: Prompter) -> None:
        super().__init__()
        connector.require_lm(lm.backbone)
        self.paired, self.connector, self.lm = connector, connector.module, lm
        self.prompter = prompter
        self.longest_answer = 1
        self.knows_captions: bool | None = None  # False if it was trained on questions alone; None before training
        self.offsets = nn.Parameter(torch.zeros(len(self.prompter.tokens(Question())), lm.width))
        self.to(lm.runtime.device)
        self._forget_runners()

    @classmethod
    def start(cls, connector: PairedConnector, lm: LanguageModel, settings: PromptSettings) -> "CaptionModel":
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
        }
        PROMPT_FORMAT.save_arrays(folder / PROMPT_FILE, {"offsets": self.offsets.detach().cpu().numpy()}, fields)
        if changes:
            LORA_FORMAT.save_arrays(folder / LORA_FILE, changes, {})

    @classmethod
    def load(cls, folder: Path, lm: LanguageModel) -> "CaptionModel":
        """If the folder holds LoRA, `lm` is changed."""
        arrays, fields = PROMPT_FORMAT.load_arrays(folder / PROMPT_FILE)
        model = cls(PairedConnector.load(folder / CONNECTOR_FILE), lm, Prompter.restored(lm.tokenizer, fields))
        model.offsets.data.copy_(torch.tensor(arrays["offsets"]))
        model.longest_answer, model.knows_captions = fields["longest_answer"], fields["knows_captions"]
        if fields["lora"]:
            lora.restore(lm.model, LORA_FORMAT.load_arrays(folder / LORA_FILE)[0])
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

    def losses(self, images: Sequence[Encoded], turns: Sequence[Sequence[Turn]], *, low: bool = False) -> Tensor:
        """Nats for each answer token, in order. `turns` holds each image's own."""
        groups: list[Group] = list(zip(self._image_prefixes(images, low), turns, strict=True))
        runner = self.scorer(*map(max, zip(*(measure(len(prefix), own) for prefix, own in groups), strict=True)))
        rows = self._rows(groups if runner.shortcuts.shares_prefixes else _apart(groups))
        targets = [token for own in turns for turn in own for token in turn.answer]
        return token_losses(runner.logits(rows), torch.tensor(targets, device=rows.embeds.device))

    @torch.no_grad()
    def answer(
        self, images: Sequence[Encoded], questions: Sequence[Question], settings: DecodeSettings, *, low: bool = False
    ) -> list[str]:
        """An answer for each pair. An image that comes several times, as the same object, is read once."""
        distinct = {id(image): image for image in images}
        prefixes = dict(zip(distinct, self._image_prefixes(list(distinct.values()), low), strict=True))
        prompts = {question: Turn(self.prompter.tokens(question)) for question in set(questions)}
        asked: dict[int, dict[Turn, None]] = defaultdict(dict)
        for image, question in zip(images, questions, strict=True):
            asked[id(image)][prompts[question]] = None
        groups: list[Group] = [(prefixes[image], row) for image, own in asked.items() for row in in_rows(list(own))]

        found: dict[tuple[int, Turn], str] = {}
        for batch, answers in self._decode(groups, settings):
            found |= dict(zip([(id(prefix), turn) for prefix, own in batch for turn in own], answers, strict=True))
        return [found[id(prefixes[id(image)]), prompts[one]] for image, one in zip(images, questions, strict=True)]

    def prefix(self, image: Encoded, question: Question = Question(), *, low: bool = False) -> Tensor:
        """All that comes before an answer, [tokens, width]."""
        return torch.cat([*self._image_prefixes([image], low), self.embed(self.prompter.tokens(question))])

    def embed(self, tokens: Sequence[Token]) -> Tensor:
        """[tokens, width], with the learned offsets."""
        ids, slots = torch.tensor(tokens, device=self.offsets.device).T
        return self.lm.embed(ids) + functional.embedding(slots, functional.pad(self.offsets, (0, 0, 1, 0)))

    def _rows(self, groups: Sequence[Group]) -> Rows:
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

    def _decode(self, groups: list[Group], settings: DecodeSettings) -> Iterator[tuple[list[Group], list[str]]]:
        """Batches of the groups, each with the answers to its turns."""
        shapes = [measure(len(prefix), own) for prefix, own in groups]
        longest, context = max(sequence for sequence, _ in shapes), self.lm.description.context
        room = context - longest + 1 if context else self.longest_answer
        max_tokens = settings.max_tokens or max(1, min(self.longest_answer, room))
        new_places = [len(own) * settings.beams * max_tokens for _, own in groups]
        runner = self.decoder(longest + max_tokens - 1, max(map(add, new_places, (row for _, row in shapes))))
        # Equal lengths need no padding, which recurrent and convolutional layers would read.
        for batch in (
            _of_like_length(groups, _LEAST_FILL) if runner.decodes_trees else _of_like_length(_apart(groups), 1)
        ):
            found = beam_search(
                runner.start(self._rows(batch)),
                self.lm.embed,
                self.prompter.template.end,
                beams=settings.beams,
                length_penalty=settings.length_penalty,
                max_tokens=max_tokens,
            )
            texts = self.lm.tokenizer.batch_decode([own[0].tokens for own in found], skip_special_tokens=True, clean_up_tokenization_spaces=False)
            # An answer that the limit cut off can end inside a character.
            yield batch, [text.rstrip("\N{REPLACEMENT CHARACTER}").strip() for text in texts]

    def _runner(self, fastest: Callable[..., Runner], *lengths: int) -> Runner:
        """Longer lengths than before are probed again."""
        runner, probed = self._runners.get(fastest, (None, lengths))
        if runner is None or (lengths := tuple(map(max, lengths, probed))) != probed:
            self._runners[fastest] = (runner := fastest(self._twins, *lengths), lengths)
        return runner

    def _forget_runners(self) -> None:
        self._twins = Twins(self.lm)
        self._runners: dict[Callable[..., Runner], tuple[Runner, tuple[int, ...]]] = {}

    def _image_prefixes(self, images: Sequence[Encoded], low: bool) -> list[Tensor]:
        with self.lm.runtime.autocast():
            soft = self.paired.tokens(images, low=low)
        opening = self.lm.embed(torch.tensor(self.prompter.template.opening, dtype=torch.long))
        return [torch.cat([opening, tokens]) for tokens in soft]


def _apart(groups: Sequence[Group]) -> list[Group]:
    return [(prefix, [turn]) for prefix, own in groups for turn in own]


def _of_like_length(groups: Sequence[Group], least_fill: float) -> list[list[Group]]:
    batches: list[list[Group]] = []
    longest = math.inf
    lengths = [measure(len(prefix), own)[1] for prefix, own in groups]
    for length, group in sorted(zip(lengths, groups, strict=True), key=lambda pair: -pair[0]):
        if length < least_fill * longest:
            batches.append([])
            longest = length
        batches[-1].append(group)
    return batches
