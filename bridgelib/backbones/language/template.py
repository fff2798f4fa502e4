"""The tokens around an image: [opening] [image] [question] [cue] [answer] [end]."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date
from typing import Any

from bridgelib.core.batches import in_batches
from bridgelib.core.errors import BridgeError

_QUESTION, _ANSWER = "QUESTIONGOESHERE", "ANSWERGOESHERE"
_PLAIN_CUE = "\nAnswer:"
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
    def of(cls, tokenizer: Any, *, chat: bool) -> "Template":
        """With `chat`, the tokenizer's own template is used if it has one."""
        if chat and tokenizer.chat_template:
            return cls._of_chat(tokenizer)
        opening = [] if tokenizer.bos_token_id is None else [tokenizer.bos_token_id]
        return cls(opening, tokenize(tokenizer, _PLAIN_CUE), " ", _end_of_text(tokenizer))

    @classmethod
    def _of_chat(cls, tokenizer: Any) -> "Template":
        def render(*contents: str) -> str:
            turns = [
                {"role": role, "content": text} for role, text in zip(("user", "assistant"), contents, strict=False)
            ]
            return str(
                tokenizer.apply_chat_template(
                    turns,
                    tokenize=False,
                    add_generation_prompt=len(turns) == 1,
                    enable_thinking=False,
                    strftime_now=_TEMPLATE_DATE.strftime,
                )
            )

        before, found, after = render(_QUESTION).partition(_QUESTION)
        if not (found and after):
            raise BridgeError("This model's chat template has no place for an answer. Set prompt.chat_template=false.")
        before_answer, _, after_answer = render(_QUESTION, _ANSWER).partition(_ANSWER)
        opening, cue, closing = tokenizer([before, after, after_answer], add_special_tokens=False).input_ids
        controls = {id_ for id_, token in tokenizer.added_tokens_decoder.items() if token.special}
        end = next((id_ for id_ in closing if id_ in controls), None)
        lead = " " if before_answer.endswith(" ") and not after.endswith(" ") else ""
        return cls(opening, cue, lead, _end_of_text(tokenizer) if end is None else end)


def tokenize(tokenizer: Any, text: str) -> list[int]:
    return next(tokenize_each(tokenizer, [text]))


def tokenize_each(tokenizer: Any, texts: Iterable[str]) -> Iterator[list[int]]:
    """Users' text stays text: a control token's name in it is spelled out, not obeyed."""
    for batch in in_batches(texts, _TEXTS_AT_ONCE):
        yield from tokenizer(batch, add_special_tokens=False, split_special_tokens=True, verbose=False).input_ids


def _end_of_text(tokenizer: Any) -> int:
    if tokenizer.eos_token_id is None:
        raise BridgeError("This model's tokenizer has no end token, so a caption could never stop.")
    return int(tokenizer.eos_token_id)
