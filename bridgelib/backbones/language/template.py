"""The tokens around an image: [opening] [image] [question] [cue] [answer] [end]."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from bridgelib.core.batches import in_batches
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
    answer_lead: str
    end: int

    @classmethod
    def of(cls, tokenizer: Any, *, chat: bool, stops: Sequence[int] = ()) -> "Template":
        """With `chat`, the tokenizer's own template is used if it has one. `stops` are the model's own end tokens."""
        if chat and tokenizer.chat_template:
            return cls._of_chat(tokenizer, stops)
        opening = [] if tokenizer.bos_token_id is None else [tokenizer.bos_token_id]
        return cls(opening, tokenize(tokenizer, _PLAIN_CUE), " ", _end(tokenizer, stops))

    @classmethod
    def _of_chat(cls, tokenizer: Any, stops: Sequence[int]) -> "Template":
        """From a whole turn. A generation prompt may differ from it, as by opening a block of thoughts."""
        before, _, rest = _whole_turn(tokenizer).partition(_QUESTION)
        between, found, after = rest.partition(_ANSWER)
        if not (found and between):
            raise BridgeError(f"This model's chat template has no place for a question and its answer. {_NO_CHAT}")
        # A tokenizer joins a space to the word after it.
        lead = " " if between.endswith(" ") else ""
        opening, cue, closing = tokenizer([before, between.removesuffix(lead), after], add_special_tokens=False).input_ids
        controls = {id_ for id_, token in tokenizer.added_tokens_decoder.items() if token.special} | set(stops)
        return cls(opening, cue, lead, _end(tokenizer, stops, [id_ for id_ in closing if id_ in controls]))


def tokenize(tokenizer: Any, text: str) -> list[int]:
    return next(tokenize_each(tokenizer, [text]))


def tokenize_each(tokenizer: Any, texts: Iterable[str]) -> Iterator[list[int]]:
    """Users' text stays text: a control token's name in it is spelled out, not obeyed."""
    for batch in in_batches(texts, _TEXTS_AT_ONCE):
        yield from tokenizer(batch, add_special_tokens=False, split_special_tokens=True, verbose=False).input_ids


def _whole_turn(tokenizer: Any) -> str:
    from jinja2 import TemplateError

    # Some templates, such as Jais 3's, refuse an answer that does not say what was thought before it.
    for thoughts in ({}, {"reasoning_content": ""}):
        turns = [{"role": "user", "content": _QUESTION}, {"role": "assistant", "content": _ANSWER, **thoughts}]
        try:
            options = {"enable_thinking": False, "strftime_now": _TEMPLATE_DATE.strftime}
            return str(tokenizer.apply_chat_template(turns, tokenize=False, **options))
        except (TemplateError, TypeError, ValueError) as error:
            refusal = error
    raise BridgeError(f"This model's chat template fails on a question and its answer ({first_line(refusal)}). {_NO_CHAT}")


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
