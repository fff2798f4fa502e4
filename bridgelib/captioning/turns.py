"""Texts as tokens, grouped by image."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from bridgelib.backbones.language.description import Description
from bridgelib.backbones.language.template import Template, tokenize, tokenize_each
from bridgelib.backbones.language.tree import TokenTree
from bridgelib.captioning.connectors.grid import Grid
from bridgelib.captioning.settings import PromptSettings

_TEXT_TOKENS_IN_AN_EXAMPLE = 512  # Attention's cost grows with the square of a row's length.


class Token(NamedTuple):
    id: int
    slot: int = 0  # which of the learned prompt's offsets is added to it, from 1; 0 for none


class Turn(NamedTuple):
    prompt: tuple[Token, ...]  # the question and the cue
    answer: Sequence[int]  # with its end token; the only tokens that have a loss

    def inputs(self) -> Iterable[Token]:
        return (*self.prompt, *map(Token, self.answer[:-1]))


@dataclass(frozen=True, slots=True)
class Example:
    """Turns that share one image's tokens."""

    image: str
    turns: Sequence[Turn]

    @property
    def answer_tokens(self) -> int:
        return sum(len(turn.answer) for turn in self.turns)


@dataclass(frozen=True)
class Prompter:
    tokenizer: Any
    template: Template
    text: str  # the question for rows that have none

    @classmethod
    def of(cls, lm: Description, settings: PromptSettings) -> "Prompter":
        return cls(lm.tokenizer, Template.of(lm.tokenizer, chat=settings.chat_template, stops=lm.stops), settings.text)

    def tokens(self, question: str) -> tuple[Token, ...]:
        """A question and the cue. The words of a question other than `text` take no learned offsets."""
        words, cue = tokenize(self.tokenizer, question or self.text), self.template.cue
        usual = question in ("", self.text)
        return (
            *(Token(word, len(cue) + place if usual else 0) for place, word in enumerate(words, 1)),
            *(Token(word, place) for place, word in enumerate(cue, 1)),
        )

    def examples(self, texts: Iterable[tuple[str, str, str]]) -> list[Example]:
        """From rows of image, question and answer."""
        rows, prompt, turns = list(texts), cache(self.tokens), defaultdict(list)
        answers = tokenize_each(self.tokenizer, (self.template.answer_lead + answer for _, _, answer in rows))
        for (image, question, _), answer in zip(rows, answers, strict=True):
            turns[image].append(Turn(prompt(question), array("i", [*answer, self.template.end])))
        return [Example(image, group) for image, own in turns.items() for group in _grouped(own)]

    def prefix_length(self, image_tokens: Grid) -> int:
        """The tokens before the question."""
        rows, columns = image_tokens
        return len(self.template.opening) + rows * columns


def _grouped(turns: Sequence[Turn]) -> list[list[Turn]]:
    groups: list[list[Turn]] = []
    room = 0
    for turn in turns:
        if (size := len(turn.prompt) + len(turn.answer)) > room:
            groups.append([])
            room = _TEXT_TOKENS_IN_AN_EXAMPLE
        groups[-1].append(turn)
        room -= size
    return groups


def measure(prefix: int, turns: Sequence[Turn]) -> tuple[int, int]:
    """The longest sequence among `turns`, and the length of the row that holds them all."""
    tree = TokenTree[Token](prefix)
    return prefix + max(len(tree.add(turn.inputs())) for turn in turns), len(tree)
