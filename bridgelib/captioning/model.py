"""A frozen language model that sees: connector, prompt and model together."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from bridgelib.backbones.encoder.spec import Encoded
from bridgelib.backbones.language import lora
from bridgelib.backbones.language.lean import Twins
from bridgelib.backbones.language.model import LanguageModel
from bridgelib.backbones.language.probe import fastest_decoder, fastest_scorer
from bridgelib.backbones.language.runner import Runner
from bridgelib.backbones.language.template import Template
from bridgelib.backbones.language.tree import Rows, TokenTree, visibility
from bridgelib.captioning.connectors.paired import PairedConnector
from bridgelib.captioning.loss import token_losses
from bridgelib.captioning.search import beam_search
from bridgelib.captioning.settings import DecodeSettings, PromptSettings
from bridgelib.captioning.turns import Prompter, Token, Turn, measure
from bridgelib.core.formats import Format

PROMPT_FORMAT, LORA_FORMAT = Format("prompt", 2), Format("lora", 2)
CONNECTOR_FILE, PROMPT_FILE, LORA_FILE = "connector.safetensors", "prompt.safetensors", "lora.safetensors"


class CaptionModel(nn.Module):
    """Its parameters are the connector's and the learned prompt's. The language model is not among them."""

    def __init__(self, connector: PairedConnector, lm: LanguageModel, prompter: Prompter) -> None:
        super().__init__()
        connector.require_lm(lm.backbone)
        self.paired, self.connector, self.lm = connector, connector.module, lm
        self.prompter = prompter
        self.longest_answer = 1
        self.lm_changes: dict[str, np.ndarray] = {}  # from LoRA
        self.offsets = nn.Parameter(torch.zeros(len(self.prompter.tokens("")), lm.width))
        self.to(lm.runtime.device)
        self._forget_runners()

    @classmethod
    def start(cls, connector: PairedConnector, lm: LanguageModel, settings: PromptSettings) -> "CaptionModel":
        model = cls(connector, lm, Prompter.of(lm.description, settings))
        model.offsets.requires_grad_(settings.learned)
        return model

    def save(self, folder: Path) -> None:
        self.paired.save(folder / CONNECTOR_FILE)
        fields = {
            "text": self.prompter.text,
            "template": asdict(self.prompter.template),
            "longest_answer": self.longest_answer,
            "lora": bool(self.lm_changes),
        }
        PROMPT_FORMAT.save_arrays(folder / PROMPT_FILE, {"offsets": self.offsets.detach().cpu().numpy()}, fields)
        if self.lm_changes:
            LORA_FORMAT.save_arrays(folder / LORA_FILE, self.lm_changes, {})

    @classmethod
    def load(cls, folder: Path, lm: LanguageModel) -> "CaptionModel":
        """If the folder holds LoRA, `lm` is changed."""
        arrays, fields = PROMPT_FORMAT.load_arrays(folder / PROMPT_FILE)
        prompter = Prompter(lm.tokenizer, Template(**fields["template"]), fields["text"])
        model = cls(PairedConnector.load(folder / CONNECTOR_FILE), lm, prompter)
        model.offsets.data.copy_(torch.tensor(arrays["offsets"]))
        model.longest_answer = fields["longest_answer"]
        if fields["lora"]:
            model.lm_changes = LORA_FORMAT.load_arrays(folder / LORA_FILE)[0]
            lora.merge(lm.model, model.lm_changes)
        return model

    def attach_lora(self, rank: int, seed: int) -> list[nn.Parameter]:
        self._forget_runners()
        return lora.attach(self.lm.model, rank, seed)

    def scorer(self, sequence: int, row: int) -> Runner:
        """The fastest way to score sequences and rows up to these lengths."""
        return self._runner(fastest_scorer, sequence, row)

    def decoder(self, sequence: int) -> Runner:
        return self._runner(fastest_decoder, sequence)

    def losses(self, images: Sequence[Encoded], turns: Sequence[Sequence[Turn]], *, low: bool = False) -> Tensor:
        """Nats for each answer token, in order. `turns` holds each image's own."""
        prefixes = self._image_prefixes(images, low)
        shapes = [measure(len(prefix), own) for prefix, own in zip(prefixes, turns, strict=True)]
        runner = self.scorer(*map(max, zip(*shapes, strict=True)))
        groups = list(zip(prefixes, turns, strict=True))
        if not runner.shortcuts.shares_prefixes:
            groups = [(prefix, [turn]) for prefix, own in groups for turn in own]

        trees, places = [], []
        for row, (prefix, own) in enumerate(groups):
            trees.append(tree := TokenTree[Token](len(prefix)))
            places += [(row, place) for turn in own for place in tree.add(turn.inputs())[-len(turn.answer) :]]
        texts = self.embed([token for tree in trees for token in tree.tokens])
        parts = zip(groups, texts.split([len(tree.nodes) for tree in trees]), strict=True)
        embeds = nn.utils.rnn.pad_sequence([torch.cat([prefix, text]) for (prefix, _), text in parts], batch_first=True)
        wanted = torch.tensor([row * embeds.shape[1] + place for row, place in places], device=embeds.device)
        targets = torch.tensor([token for own in turns for turn in own for token in turn.answer], device=embeds.device)
        return token_losses(runner.logits(Rows(embeds, visibility(trees).to(embeds.device), wanted)), targets)

    @torch.no_grad()
    def answer(
        self, images: Sequence[Encoded], questions: Sequence[str], settings: DecodeSettings, *, low: bool = False
    ) -> list[str]:
        prefixes = self.prefixes(images, questions, low=low)
        longest = max(map(len, prefixes))
        room = self.lm.description.context - longest + 1 if self.lm.description.context else self.longest_answer
        max_tokens = settings.max_tokens or max(1, min(self.longest_answer, room))
        runner = self.decoder(longest + max_tokens - 1)

        answers = [""] * len(prefixes)
        # Equal lengths need no padding, which recurrent and convolutional layers would read.
        for length in sorted(set(map(len, prefixes))):
            rows = [row for row, prefix in enumerate(prefixes) if len(prefix) == length]
            decoding = runner.start(torch.stack([prefixes[row] for row in rows]))
            found = beam_search(
                decoding,
                self.lm.embed,
                self.prompter.template.end,
                beams=settings.beams,
                length_penalty=settings.length_penalty,
                max_tokens=max_tokens,
            )
            for row, ids in zip(rows, found, strict=True):
                text = self.lm.tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
                # An answer that the limit cut off can end inside a character.
                answers[row] = text.rstrip("\N{REPLACEMENT CHARACTER}").strip()
        return answers

    def prefixes(self, images: Sequence[Encoded], questions: Sequence[str], *, low: bool = False) -> list[Tensor]:
        """All that comes before each answer, [tokens, width]."""
        prompts = {question: self.embed(self.prompter.tokens(question)) for question in set(questions)}
        return [
            torch.cat([prefix, prompts[question]])
            for prefix, question in zip(self._image_prefixes(images, low), questions, strict=True)
        ]

    def embed(self, tokens: Sequence[Token]) -> Tensor:
        """[tokens, width], with the learned offsets."""
        ids, slots = torch.tensor(tokens, device=self.offsets.device).T
        return self.lm.embed(ids) + functional.embedding(slots, functional.pad(self.offsets, (0, 0, 1, 0)))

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
