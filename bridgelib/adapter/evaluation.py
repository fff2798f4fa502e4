"""Score a fitted head on held-out images."""

from collections import defaultdict
from typing import Any

import numpy as np

from bridgelib.adapter.algebra import parts
from bridgelib.adapter.anchors import Anchors
from bridgelib.adapter.comparison import compare
from bridgelib.adapter.dataset import labelled
from bridgelib.adapter.fewshot import Labelled
from bridgelib.adapter.head import FewShotHead
from bridgelib.adapter.mislabelled import mislabelled
from bridgelib.adapter.predictions import Predictions, reliability
from bridgelib.adapter.settings import ComparisonSettings
from bridgelib.core.intervals import of_share
from bridgelib.data.corpus import Corpus, TextRow
from bridgelib.data.features.store import FeatureStore

_EXAMPLES_OF_A_CONFUSION = 4
_DECIMALS = 4


def evaluate_adapter(
    head: FewShotHead, corpus: Corpus, store: FeatureStore, anchors: Anchors, comparison: ComparisonSettings, seed: int
) -> dict[str, Any]:
    train, test = (labelled(corpus, split, store, anchors) for split in ("train", corpus.scored_split))
    rows, labels, names = corpus.texts_of(corpus.scored_split), anchors.labels, list(anchors.names.values())
    predictions = Predictions.of(head, test)
    zero_shot = [(test.embeddings[part] @ head.anchors.T).argmax(1) for part in parts(len(rows), len(names))]
    hits = {"accuracy": predictions.hits, "zero_shot_accuracy": np.concatenate(zero_shot) == test.labels}
    compared, trust = compare(train, test, head, comparison, seed), reliability(predictions)
    return {
        "split": corpus.scored_split,
        "metrics": {
            **{key: 100 * float(own.mean()) for key, own in hits.items()},
            **{key: score["mean"] for key, score in compared["methods"]["adapter"]["transfer"].items()},
            **{key: trust[key] for key in ("calibration_error", "unlike_any_shot")},
        },
        "intervals": {key: of_share(own) for key, own in hits.items()},
        "shots": int(head.counts.max()),
        "unlabelled": len(head.unlabelled),
        "reliability": trust,
        **compared,
        "classes": [
            {"name": name, "shots": int(head.counts[index]), "images": int(own.sum())}
            | {key: 100 * float(hits[key][own].mean()) if own.any() else None for key in hits}
            for index, name in enumerate(names)
            for own in [test.labels == index]
        ],
        "confusions": _confusions(rows, test.labels, predictions.guesses, names),
        "mislabelled": _mislabelled(corpus.texts_of("train"), train, head, names),
        "predictions": {
            "image": [row.hash for row in rows],
            "label": [row.text for row in rows],
            "prediction": [labels[guess] for guess in predictions.guesses],
            "score": predictions.scores.round(_DECIMALS).tolist(),
            "novelty": predictions.novelty.round(_DECIMALS).tolist(),
            "unlike_any_shot": predictions.flagged.tolist(),
        },
    }


def _confusions(rows: list[TextRow], truths: np.ndarray, guesses: np.ndarray, names: list[str]) -> list[dict[str, Any]]:
    confused = defaultdict(list)
    for row, truth, guess in zip(rows, truths, guesses, strict=True):
        if truth != guess:
            confused[truth, guess].append(row.hash)
    return [
        {"truth": names[truth], "guess": names[guess], "count": len(own), "images": own[:_EXAMPLES_OF_A_CONFUSION]}
        for (truth, guess), own in sorted(confused.items(), key=lambda pair: (-len(pair[1]), pair[0]))
    ]


def _mislabelled(rows: list[TextRow], train: Labelled, head: FewShotHead, names: list[str]) -> list[dict[str, Any]]:
    return [
        {"image": rows[row].hash, "label": names[train.labels[row]], "guess": names[guess], "score": probability}
        for row, guess, probability in mislabelled(train, head.anchors, head.seed)
    ]
