"""The accuracy of answers, as the VQA challenge defines it (Antol et al. 2015), in percent."""

import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import regex

from bridgelib.core.intervals import of_share, over_items

_ARTICLES = {"a", "an", "the"}
_NUMBERS = {"none": "0"} | {
    word: str(number)
    for number, word in enumerate("zero one two three four five six seven eight nine ten".split())  # noqa: SIM905
}
# An apostrophe, and the comma in 1,000, change nothing.
_IGNORED = regex.compile(r"['\N{RIGHT SINGLE QUOTATION MARK}]|(?<=\d),(?=\d{3}\b)")
_WORD = regex.compile(r"\d+(?:[.:]\d+)+|[\p{L}\p{M}\p{N}]+|[\p{S}%&#]")
_LIST_SEPARATOR = regex.compile(r"[,\N{ARABIC COMMA}\N{IDEOGRAPHIC COMMA}]")
_AGREEING = 3  # references that make an answer wholly right
_MOST_GROUPS, _OPENING_WORDS = 20, 2


def normalised(answer: str) -> frozenset[str]:
    """Without case, punctuation and articles, and with digits for numbers. A list may come in any order."""
    entries = set()
    for entry in _LIST_SEPARATOR.split(_IGNORED.sub("", unicodedata.normalize("NFKC", answer).casefold())):
        words = [_NUMBERS.get(word, word) for word in _WORD.findall(entry)]
        # "A" alone is an answer, as in multiple choice.
        entries.add(" ".join([word for word in words if word not in _ARTICLES] or words) or entry.strip())
    return frozenset(entries - {""})


def accuracy(answer: str, references: Sequence[str]) -> float:
    """With many references, the mean over leaving each out. With few, the share of them that agree."""
    said = normalised(answer)
    matches = [normalised(reference) == said for reference in references]
    if len(matches) <= _AGREEING:
        return 100 * sum(matches) / len(matches)
    return 100 * float(np.mean([min(1, (sum(matches) - left_out) / _AGREEING) for left_out in matches]))


def with_intervals(scores: Mapping[str, np.ndarray], images: Sequence[str]) -> dict[str, Any]:
    """The mean of each score. Questions about one image go right or wrong together, so whole images are resampled."""
    members = np.unique(images, return_inverse=True)[1]
    counts, sums = np.bincount(members), {name: np.bincount(members, own) for name, own in scores.items()}

    def means(sample: np.ndarray) -> dict[str, float]:
        return {name: float(own[sample].sum() / counts[sample].sum()) for name, own in sums.items()}

    return {"metrics": means(np.arange(len(counts))), "intervals": over_items(len(counts), means)}


def by_question(questions: Sequence[str], scores: Mapping[str, np.ndarray]) -> list[dict[str, Any]]:
    """The commonest groups' scores. Many different questions are grouped by their opening words."""
    whole, groups = len(set(questions)) <= _MOST_GROUPS, defaultdict(list)
    for place, question in enumerate(questions):
        words = question.casefold().split()
        # A script without spaces has its first characters for words.
        opening = " ".join(words[:_OPENING_WORDS]) if len(words) > 1 else question[:_OPENING_WORDS]
        groups[question if whole else f"{opening} …"].append(place)
    return [
        {"question": name, "items": own, "interval": of_share(scores["accuracy"][own] / 100)}
        | {key: float(values[own].mean()) for key, values in scores.items()}
        for name, own in sorted(groups.items(), key=lambda group: -len(group[1]))[:_MOST_GROUPS]
    ]
