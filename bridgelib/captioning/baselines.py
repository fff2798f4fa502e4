"""What can be had without a language model: copying the nearest photo's caption, and answering without the image."""

import warnings
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch.nn import functional

from bridgelib.backbones.language.words import words
from bridgelib.data.corpus import TextRow
from bridgelib.data.features.store import FeatureStore

_IMAGES_AT_ONCE = 1024
_MOST_ROWS, _MOST_ANSWERS, _MOST_TERMS = 20_000, 500, 20_000  # These keep the blind baseline to a few seconds.


def nearest_answers(store: FeatureStore, train: Sequence[TextRow], asked: Sequence[tuple[str, str]]) -> list[str]:
    """For each image and question, the most similar training image's first answer: to that question, if it has it."""
    first = {row.hash: row.text for row in reversed(train)}
    to_question = {(row.hash, row.question): row.text for row in reversed(train)}
    images, queries = sorted(first), torch.from_numpy(store.pooled([image for image, _ in asked]))
    best, nearest = torch.full((len(asked),), -torch.inf), torch.zeros(len(asked), dtype=torch.long)
    for start in range(0, len(images), _IMAGES_AT_ONCE):
        keys = functional.normalize(torch.from_numpy(store.pooled(images[start : start + _IMAGES_AT_ONCE])))
        similarity, index = (queries @ keys.T).max(1)
        best, nearest = best.maximum(similarity), torch.where(similarity > best, start + index, nearest)
    return [
        to_question.get((images[index], question), first[images[index]])
        for index, (_, question) in zip(nearest.tolist(), asked, strict=True)
    ]


def blind_answers(train: Sequence[TextRow], questions: Sequence[str]) -> list[str]:
    """From a linear classifier on the question's words and pairs of words."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.svm import LinearSVC

    train = [train[row] for row in np.random.default_rng(0).permutation(len(train))[:_MOST_ROWS].tolist()]
    common = dict(Counter(row.text for row in train).most_common(_MOST_ANSWERS))
    rows = [row for row in train if row.text in common]
    if len(common) < 2 or len({row.question for row in rows}) < 2:
        return [next(iter(common), "")] * len(questions)
    terms = TfidfVectorizer(analyzer=_terms, max_features=_MOST_TERMS)
    with warnings.catch_warnings(action="ignore"):  # that many answers are rare
        classifier = LinearSVC(C=0.3, random_state=0)
        classifier.fit(terms.fit_transform([row.question for row in rows]), [row.text for row in rows])
    return list(classifier.predict(terms.transform(questions)).tolist())


def _terms(question: str) -> list[str]:
    own = ["", *words(question)]
    return [*own, *map(" ".join, pairwise(own))]
