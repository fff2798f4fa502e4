"""Score a fitted adapter on held-out images."""

from collections import defaultdict
from typing import Any

import numpy as np

from bridgelib.adapter.anchors import Anchors
from bridgelib.adapter.arrays import unit_rows
from bridgelib.adapter.comparison import compare
from bridgelib.adapter.fewshot import Labelled
from bridgelib.adapter.settings import AdapterSettings, ComparisonSettings
from bridgelib.adapter.structured import StructuredAdapter
from bridgelib.core.intervals import of_share
from bridgelib.data.corpus import Corpus
from bridgelib.data.features.store import FeatureStore

_EXAMPLES_OF_A_CONFUSION = 4


def evaluate_adapter(
    adapter: StructuredAdapter,
    corpus: Corpus,
    store: FeatureStore,
    anchors: Anchors,
    settings: AdapterSettings,
    comparison: ComparisonSettings,
    seed: int,
) -> dict[str, Any]:
    train, test = (Labelled.of(corpus, split, store, anchors) for split in ("train", corpus.scored_split))
    vectors, names = unit_rows("anchors", anchors.vectors), list(anchors.names.values())
    predicted = adapter.predict(test.embeddings, vectors)
    hits = {
        "accuracy": predicted == test.labels,
        "zero_shot_accuracy": (test.embeddings @ vectors.T).argmax(1) == test.labels,
    }
    methods = compare(train, test, vectors, settings, comparison, seed)

    confused = defaultdict(list)
    for row, truth, guess in zip(corpus.texts_of(corpus.scored_split), test.labels, predicted, strict=True):
        if truth != guess:
            confused[truth, guess].append(row.hash)
    shots = np.bincount(train.labels, minlength=len(names)).clip(max=settings.shots)
    return {
        "split": corpus.scored_split,
        "metrics": {
            **{key: 100 * float(own.mean()) for key, own in hits.items()},
            **{key: score["mean"] for key, score in methods["adapter"]["transfer"].items()},
        },
        "intervals": {key: of_share(own) for key, own in hits.items()},
        "shots": int(shots.max()),
        "parameters": adapter.n_params(),
        "tuning": adapter.tuning,
        "methods": methods,
        "classes": [
            {"name": name, "shots": int(shots[index]), "images": int(own.sum())}
            | {key: 100 * float(hits[key][own].mean()) if own.any() else None for key in hits}
            for index, name in enumerate(names)
            for own in [test.labels == index]
        ],
        "confusions": [
            {
                "truth": names[truth],
                "guess": names[guess],
                "count": len(images),
                "images": images[:_EXAMPLES_OF_A_CONFUSION],
            }
            for (truth, guess), images in sorted(confused.items(), key=lambda pair: (-len(pair[1]), pair[0]))
        ],
    }
