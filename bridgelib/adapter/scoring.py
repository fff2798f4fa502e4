"""Score a fitted classifier on labelled images, beside zero-shot."""

from collections import defaultdict
from typing import Any

import numpy as np

from bridgelib.adapter.algebra import parts, softmax
from bridgelib.adapter.anchors import Anchors
from bridgelib.adapter.arrays import unit_anchors
from bridgelib.adapter.dataset import labelled
from bridgelib.adapter.fewshot import Labelled
from bridgelib.adapter.head import FewShotHead
from bridgelib.adapter.predictions import Predictions, reliability
from bridgelib.adapter.structured import StructuredAdapter
from bridgelib.core.intervals import of_share
from bridgelib.data.corpus import Corpus, TextRow
from bridgelib.data.features.store import FeatureStore

_EXAMPLES_OF_A_CONFUSION = 4
_DECIMALS = 4


def score_classifier(
    model: FewShotHead | StructuredAdapter, corpus: Corpus, store: FeatureStore, anchors: Anchors
) -> dict[str, Any]:
    """`anchors` start with the model's own classes, and may go on with new ones.

    An adapter alone, as 0.1.0 stored it, kept no shots. Their counts are then None, and nothing is flagged.
    """
    test, rows = labelled(corpus, corpus.scored_split, store, anchors), corpus.texts_of(corpus.scored_split)
    labels, names = anchors.labels, list(anchors.names.values())
    head = model if isinstance(model, FewShotHead) else None
    shots = np.pad(head.counts, (0, len(names) - len(head.counts))).tolist() if head else [None] * len(names)
    predictions, units = _predictions(model, test, anchors.vectors), unit_anchors(anchors.vectors, model.dim)
    zero_shot = [(test.embeddings[part] @ units.T).argmax(1) for part in parts(len(rows), len(names))]
    hits = {"accuracy": predictions.hits, "zero_shot_accuracy": np.concatenate(zero_shot) == test.labels}
    trust = reliability(predictions)
    if not predictions.known.any():
        del trust["unlike_any_shot"]
    return {
        "split": corpus.scored_split,
        "metrics": {key: 100 * float(own.mean()) for key, own in hits.items()}
        | {key: trust[key] for key in ("calibration_error", "unlike_any_shot") if key in trust},
        "intervals": {key: of_share(own) for key, own in hits.items()},
        "shots": max(shots) if head else None,
        "unlabelled": len(head.unlabelled) if head else 0,
        "reliability": trust,
        "classes": [
            {"name": name, "shots": shots[index], "images": int(own.sum())}
            | {key: 100 * float(hits[key][own].mean()) if own.any() else None for key in hits}
            for index, name in enumerate(names)
            for own in [test.labels == index]
        ],
        "confusions": _confusions(rows, test.labels, predictions.guesses, names),
        "predictions": {
            "image": [row.hash for row in rows],
            "label": [row.text for row in rows],
            "prediction": [labels[guess] for guess in predictions.guesses],
            "score": predictions.scores.round(_DECIMALS).tolist(),
            "novelty": predictions.novelty.round(_DECIMALS).tolist(),
            "unlike_any_shot": predictions.flagged.tolist(),
        },
    }


def _predictions(model: FewShotHead | StructuredAdapter, images: Labelled, vectors: np.ndarray) -> Predictions:
    def best(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if isinstance(model, FewShotHead):
            probabilities = model.probabilities(rows, vectors[len(model.anchors) :])
        else:
            probabilities = softmax(model.scores(rows, vectors) / model.temperature)
        return probabilities.argmax(1), probabilities.max(1)

    pieces = (best(images.embeddings[part]) for part in parts(len(images.labels), len(vectors)))
    guesses, scores = map(np.concatenate, zip(*pieces, strict=True))
    novelty, threshold, known = np.zeros(len(guesses)), np.inf, np.zeros(len(guesses), bool)
    if isinstance(model, FewShotHead):
        novelty, threshold = model.novelty(images.embeddings), model.novelty_threshold
        known = np.isin(images.labels, model.shots.labels)
    return Predictions(guesses, guesses == images.labels, scores, novelty, novelty > threshold, known)


def _confusions(rows: list[TextRow], truths: np.ndarray, guesses: np.ndarray, names: list[str]) -> list[dict[str, Any]]:
    confused = defaultdict(list)
    for row, truth, guess in zip(rows, truths, guesses, strict=True):
        if truth != guess:
            confused[truth, guess].append(row.hash)
    return [
        {"truth": names[truth], "guess": names[guess], "count": len(own), "images": own[:_EXAMPLES_OF_A_CONFUSION]}
        for (truth, guess), own in sorted(confused.items(), key=lambda pair: (-len(pair[1]), pair[0]))
    ]
