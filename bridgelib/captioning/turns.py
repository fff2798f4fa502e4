"""Texts as tokens, grouped by image."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

from bridgelib.backbones.language.description import Description
from bridgelib.backbones.language.template import Template, tokenize, tokenize_each
from bridgelib.backbones.language.tree import TokenTree
from bridgelib.captioning.settings import PromptSettings
from bridgelib.core.errors import BridgeError

type History = tuple[tuple[str, str], ...]  # the questions and answers that came before
_TEXT_TOKENS_IN_A_ROW = 512  # Attention's cost grows with the square of a row's length.


class Question(NamedTuple):
    text: str = ""  # empty for a caption
    history: History = ()


class Token(NamedTuple):
    id: int
    slot: int = 0  # which of the learned prompt's offsets is added to it, from 1; 0 for none


class Turn(NamedTuple):
    prompt: tuple[Token, ...]  # all between the image and the answer
    answer: Sequence[int] = ()  # with its end token; the only tokens that have a loss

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
    def of(cls, lm: Description, settings: PromptSettings) -> Prompter:
        chat = settings.chat_template or bool(lm.markers)
        return cls(
            lm.tokenizer, Template.of(lm.tokenizer, chat=chat, stops=lm.stops, markers=lm.markers), settings.text
        )

    @classmethod
    def restored(cls, tokenizer: Any, fields: dict[str, Any]) -> Prompter:
        stored = fields["template"]
        if "earlier_cue" not in stored:  # Version 1 did not store how a turn follows.
            plain = Template.of(tokenizer, chat=False)
            stored = asdict(plain if stored["cue"] == plain.cue else Template.of(tokenizer, chat=True)) | stored
        return cls(tokenizer, Template(**stored), fields["text"])

    def tokens(self, question: Question) -> tuple[Token, ...]:
        """All between the image and the answer."""
        template, lead = self.template, ""
        tokens = list(map(Token, template.after_image))
        for asked, answer in question.history:
            if template.earlier_cue is None:
                raise BridgeError("This model's chat template takes a single question, so there can be no history.")
            tokens += self._asking(lead, asked, template.earlier_cue)
            tokens += map(Token, (*tokenize(self.tokenizer, template.answer_lead + answer), *template.next_turn))
            lead = template.question_lead
        return (*tokens, *self._asking(lead, question.text, template.cue))

    def is_caption(self, prompt: tuple[Token, ...]) -> bool:
        return prompt == self._caption_prompt

    @cached_property
    def _caption_prompt(self) -> tuple[Token, ...]:
        return self.tokens(Question())

    def examples(self, texts: Iterable[tuple[str, str, str, History]]) -> list[Example]:
        """From rows of image, question, answer and history."""
        rows, prompt, turns = list(texts), cache(self.tokens), defaultdict(list)
        answers = tokenize_each(self.tokenizer, (self.template.answer_lead + answer for _, _, answer, _ in rows))
        for (image, question, _, history), answer in zip(rows, answers, strict=True):
            turns[image].append(Turn(prompt(Question(question, history)), array("i", [*answer, self.template.end])))
        return [Example(image, group) for image, own in turns.items() for group in in_rows(own)]

    def prefix_length(self, image_tokens: int) -> int:
        """The tokens before the question."""
        return len(self.template.opening) + image_tokens

    def _asking(self, lead: str, question: str, cue: list[int]) -> list[Token]:
        """Only `text` and the template's usual cue take learned offsets."""
        words = tokenize(self.tokenizer, lead + (question or self.text))
        usual_words, usual_cue = not lead and question in ("", self.text), cue == self.template.cue
        return [
            *(Token(word, len(self.template.cue) + place if usual_words else 0) for place, word in enumerate(words, 1)),
            *(Token(word, place if usual_cue else 0) for place, word in enumerate(cue, 1)),
        ]


def in_rows(turns: Sequence[Turn]) -> list[list[Turn]]:
    """One image's turns, in order, in groups that fit a row. A conversation stays whole."""
    groups: list[list[Turn]] = []
    tree = TokenTree[Token](0)
    for turn in turns:
        known, length = len(tree), len(tree.add(turn.inputs()))
        # A turn that repeats most of the row, as a follow-up does, would only copy that into a new one.
        repeated = length - (len(tree) - known)
        if not groups or (len(tree) > _TEXT_TOKENS_IN_A_ROW and 2 * repeated < known):
            groups.append([])
            (tree := TokenTree[Token](0)).add(turn.inputs())
        groups[-1].append(turn)
    return groups


def measure(prefix: int, turns: Sequence[Turn]) -> tuple[int, int]:
    """The longest sequence among `turns`, and the length of the row that holds them all."""
    tree = TokenTree[Token](prefix)
    return prefix + max(len(tree.add(turn.inputs())) for turn in turns), len(tree)
