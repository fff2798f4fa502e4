"""Tell questions with short answers from captions. A request such as "Describe it" and its answer are a caption."""

from collections.abc import Sequence

from bridgelib.backbones.language.words import words
from bridgelib.data.corpus import TextRow

_MOST_WORDS = 4  # in a short answer, or in each entry of a list
_LEAST_CAPTIONS = 0.1  # A smaller share of long answers is the tail of a table of questions.


def is_short_answer(row: TextRow) -> bool:
    return bool(row.question) and all(len(words(entry)) <= _MOST_WORDS for entry in row.text.split(","))


def short_answer_share(rows: Sequence[TextRow]) -> float:
    return sum(map(is_short_answer, rows)) / len(rows)


def has_captions(rows: Sequence[TextRow]) -> bool:
    return any(not row.question for row in rows) or short_answer_share(rows) <= 1 - _LEAST_CAPTIONS
