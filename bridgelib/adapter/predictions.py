"""A head's answers on labelled images, and how far its probabilities and its flag can be trusted."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bridgelib.adapter.algebra import parts
from bridgelib.adapter.fewshot import Labelled
from bridgelib.adapter.head import FewShotHead

_BINS = 10


@dataclass(frozen=True)
class Predictions:
    guesses: np.ndarray
    hits: np.ndarray
    scores: np.ndarray  # each guess's probability
    novelty: np.ndarray
    flagged: np.ndarray  # as unlike any shot
    known: np.ndarray  # whether the image's own class has shots

    @classmethod
    def of(cls, head: FewShotHead, images: Labelled) -> Predictions:
        pieces = (head.probabilities(images.embeddings[part]) for part in parts(len(images.labels), len(head.anchors)))
        guesses, scores = map(np.concatenate, zip(*((own.argmax(1), own.max(1)) for own in pieces), strict=True))
        novelty, known = head.novelty(images.embeddings), head.counts[images.labels] > 0
        return cls(guesses, guesses == images.labels, scores, novelty, novelty > head.novelty_threshold, known)


def reliability(*each: Predictions) -> dict[str, Any]:
    """Of all these together, in percent. The error is the mean gap between score and accuracy, in ten bins of score."""
    hits, scores, flagged = (
        np.concatenate(own)
        for own in zip(*((one.hits, one.scores, one.flagged[one.known]) for one in each), strict=True)
    )
    places = (scores * _BINS).astype(int).clip(max=_BINS - 1)
    bins = [
        {"score": 100 * float(scores[own].mean()), "accuracy": 100 * float(hits[own].mean()), "images": int(own.sum())}
        for own in (places == place for place in np.unique(places))
    ]
    return {
        "accuracy": 100 * float(hits.mean()),
        "score": 100 * float(scores.mean()),
        "calibration_error": sum(abs(own["score"] - own["accuracy"]) * own["images"] for own in bins) / len(hits),
        "unlike_any_shot": 100 * float(flagged.sum()) / max(1, len(flagged)),
        "bins": bins,
    }
