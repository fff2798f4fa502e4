"""The tokens around an image: [opening] [image] [question] [cue] [answer] [end]."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from itertools import batched
from typing import Any

from bridgelib.backbones.families import IMAGE_TOKEN
from bridgelib.core.errors import BridgeError, first_line

_QUESTION, _ANSWER = "QUESTIONGOESHERE", "ANSWERGOESHERE"
_PLAIN_CUE = "\nAnswer:"
_NO_CHAT = "Set prompt.chat_template=false."
# Some chat templates print today's date, which would make each day's run different.
_TEMPLATE_DATE = date(2026, 1, 1)
_TEXTS_AT_ONCE = 1024  # A tokenizer's full output takes kilobytes a text.


@dataclass(frozen=True)
class Template:
    opening: list[int]
    cue: list[int]
    answer_lead: str  # a space, or nothing
    end: int
    after_image: list[int] = field(default_factory=list)
    # A turn that another follows is [question] [earlier cue] [answer] [next turn]. None if the template takes just one.
    earlier_cue: list[int] | None = None
    next_turn: list[int] = field(default_factory=list)
    question_lead: str = ""

    @classmethod
    def of(
        cls, tokenizer: Any, *, chat: bool, stops: Sequence[int] = (), markers: tuple[str, str] | None = None
    ) -> Template:
        """With `chat`, the tokenizer's own template is used if it has one.

        `stops` are the model's own end tokens, and `markers` what a vision-language model has around an image.
        """
        if chat and tokenizer.chat_template:
            return cls._of_chat(tokenizer, stops, markers)
        opening, cue = (
            [] if tokenizer.bos_token_id is None else [tokenizer.bos_token_id],
            tokenize(tokenizer, _PLAIN_CUE),
        )
        return cls(opening, cue, " ", _end(tokenizer, stops), earlier_cue=cue, next_turn=tokenize(tokenizer, "\n"))

    @classmethod
    def _of_chat(cls, tokenizer: Any, stops: Sequence[int], markers: tuple[str, str] | None) -> Template:
        """From whole turns. A generation prompt may differ from them, as by opening a block of thoughts."""

        def ids(text: str) -> list[int]:
            return list(tokenizer(text, add_special_tokens=False).input_ids)

        def before_text(part: str) -> tuple[list[int], str]:
            """A tokenizer joins a space to the word after it."""
            lead = " " if part.endswith(" ") else ""
            return ids(part.removesuffix(lead)), lead

        before, between, after = _around_texts(tokenizer, 1, sees=bool(markers))
        after_image = ""
        if markers:
            before, _, after_image = before.replace(IMAGE_TOKEN, IMAGE_TOKEN.join(markers)).partition(IMAGE_TOKEN)
        controls = {id_ for id_, token in tokenizer.added_tokens_decoder.items() if token.special} | set(stops)
        end = _end(tokenizer, stops, [id_ for id_ in ids(after) if id_ in controls])
        template = cls(ids(before), *before_text(between), end, ids(after_image))
        try:
            _, earlier_cue, next_turn, *_ = _around_texts(tokenizer, 2, sees=bool(markers))
        except BridgeError:
            return template
        tokens, lead = before_text(next_turn)
        return replace(template, earlier_cue=before_text(earlier_cue)[0], next_turn=tokens, question_lead=lead)


def tokenize(tokenizer: Any, text: str) -> list[int]:
    return next(tokenize_each(tokenizer, [text]))


def tokenize_each(tokenizer: Any, texts: Iterable[str]) -> Iterator[list[int]]:
    """Users' text stays text: a control token's name in it is spelled out, not obeyed."""
    for batch in batched(texts, _TEXTS_AT_ONCE):
        yield from tokenizer(list(batch), add_special_tokens=False, split_special_tokens=True, verbose=False).input_ids


def _around_texts(tokenizer: Any, turns: int, *, sees: bool) -> list[str]:
    """What the template writes before, between and after the texts of so many questions and their answers."""
    texts = [_QUESTION, _ANSWER] * turns
    contents: list[Any] = [[{"type": "text", "text": text}] if sees else text for text in texts]
    if sees:
        contents[0].insert(0, {"type": "image"})
    parts = re.split(f"({_QUESTION}|{_ANSWER})", _rendered(tokenizer, contents))
    if parts[1::2] != texts or not parts[2]:
        raise BridgeError(f"This model's chat template has no place for a question and its answer. {_NO_CHAT}")
    return parts[::2]


def _rendered(tokenizer: Any, contents: Sequence[Any]) -> str:
    from jinja2 import TemplateError

    options = {"enable_thinking": False, "strftime_now": _TEMPLATE_DATE.strftime}
    # Some templates, such as Jais 3's, refuse an answer that does not say what was thought before it.
    for thoughts in ({}, {"reasoning_content": ""}):
        speakers = [{"role": "user"}, {"role": "assistant", **thoughts}]
        turns = [speakers[place % 2] | {"content": content} for place, content in enumerate(contents)]
        try:
            return str(tokenizer.apply_chat_template(turns, tokenize=False, **options))
        except (TemplateError, TypeError, ValueError) as error:
            refusal = first_line(error)
    raise BridgeError(f"This model's chat template fails on a question and its answer ({refusal}). {_NO_CHAT}")


def _end(tokenizer: Any, stops: Sequence[int], closing: Sequence[int] = ()) -> int:
    """The token that closes a turn, else the end of a text.

    A base model may ship a chat template whose tokens it was never trained on. It stops only on its own `stops`.
    """
    ends = [id_ for id_ in (*closing, tokenizer.eos_token_id) if id_ is not None]
    if tokenizer.chat_template or not ends:
        ends = [id_ for id_ in ends if id_ in stops] or [*stops, *ends]
    if not ends:
        raise BridgeError("This model has no end token, so a caption could never stop.")
    return int(ends[0])
