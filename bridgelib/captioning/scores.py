"""BLEU-4, ROUGE-L and CIDEr-D as COCO's scorer defines them, scaled by 100."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from bridgelib.backbones.language.words import words

type Words = Sequence[str]
type References = Sequence[Sequence[str]]  # each image's
Grams = Counter[tuple[str, ...]]
_ORDERS = (1, 2, 3, 4)
_ROUGE_BETA, _CIDER_SIGMA = 1.2, 6.0


@dataclass(frozen=True)
class CaptionScores:
    """Kept for each image, so that any sample of the images can be scored."""

    bleu_counts: np.ndarray  # [images, 10]: matches and n-grams for each order, then the two lengths
    rouge_l: np.ndarray
    cider: np.ndarray

    @classmethod
    def of(cls, candidates: Sequence[str], references: References, corpus: References | None = None) -> CaptionScores:
        """CIDEr weighs a phrase by its rarity in `corpus`, which is by default the references themselves."""
        pairs = [(words(said), [words(text) for text in own]) for said, own in zip(candidates, references, strict=True)]
        corpus = corpus or references
        spread = Counter(gram for own in corpus for gram in _all_grams(map(words, own)))
        return cls(
            np.array([_bleu_counts(*pair) for pair in pairs]),
            np.array([100 * _rouge_l(*pair) for pair in pairs]),
            np.array([100 * _cider(*pair, spread, len(corpus)) for pair in pairs]),
        )

    def summary(self, images: np.ndarray | slice = slice(None)) -> dict[str, float]:
        totals = self.bleu_counts[images].sum(0)
        precisions = (totals[:4] + 1e-15) / (totals[4:8] + 1e-9)
        brevity = math.exp(min(0.0, 1 - totals[9] / max(totals[8], 1e-9)))
        return {
            "bleu4": 100 * brevity * float(precisions.prod()) ** 0.25,
            "rouge_l": float(self.rouge_l[images].mean()),
            "cider": float(self.cider[images].mean()),
        }


def _grams(text: Words, order: int) -> Grams:
    return Counter(tuple(text[start : start + order]) for start in range(len(text) - order + 1))


def _all_grams(texts: Iterable[Words]) -> set[tuple[str, ...]]:
    return {gram for text in texts for order in _ORDERS for gram in _grams(text, order)}


def _bleu_counts(candidate: Words, references: Sequence[Words]) -> list[int]:
    matches, counts = [], []
    for order in _ORDERS:
        said, allowed = _grams(candidate, order), Grams()
        for reference in references:
            allowed |= _grams(reference, order)
        matches.append((said & allowed).total())
        counts.append(said.total())
    closest = min(map(len, references), key=lambda length: (abs(length - len(candidate)), length))
    return [*matches, *counts, len(candidate), closest]


def _rouge_l(candidate: Words, references: Sequence[Words]) -> float:
    common = [_longest_common_subsequence(candidate, reference) for reference in references]
    if not max(common):
        return 0.0
    precision = max(common) / len(candidate)
    recall = max(length / max(1, len(reference)) for length, reference in zip(common, references, strict=True))
    return (1 + _ROUGE_BETA**2) * precision * recall / (recall + _ROUGE_BETA**2 * precision)


def _longest_common_subsequence(first: Words, second: Words) -> int:
    row = [0] * (len(second) + 1)
    for word in first:
        above, row = row, [0]
        for place, other in enumerate(second):
            row.append(above[place] + 1 if word == other else max(above[place + 1], row[place]))
    return row[-1]


def _cider(candidate: Words, references: Sequence[Words], spread: Grams, images: int) -> float:
    def weighted(text: Words, order: int) -> dict[tuple[str, ...], float]:
        return {gram: count * math.log(images / max(1, spread[gram])) for gram, count in _grams(text, order).items()}

    total = 0.0
    for order in _ORDERS:
        said = weighted(candidate, order)
        for reference in references:
            wanted = weighted(reference, order)
            overlap = sum(min(weight, wanted[gram]) * wanted[gram] for gram, weight in said.items() if gram in wanted)
            if overlap:
                penalty = math.exp(-((len(candidate) - len(reference)) ** 2) / (2 * _CIDER_SIGMA**2))
                total += penalty * overlap / (math.hypot(*said.values()) * math.hypot(*wanted.values()))
    return 10 * total / (len(_ORDERS) * len(references))
