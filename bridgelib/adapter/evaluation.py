"""The pipeline's evaluation of a head: its own scores, other methods' on the same images, and doubtful labels."""

from typing import Any

from bridgelib.adapter.anchors import Anchors
from bridgelib.adapter.comparison import compare
from bridgelib.adapter.dataset import labelled
from bridgelib.adapter.fewshot import Labelled
from bridgelib.adapter.head import FewShotHead
from bridgelib.adapter.mislabelled import mislabelled
from bridgelib.adapter.scoring import score_classifier
from bridgelib.adapter.settings import ComparisonSettings
from bridgelib.data.corpus import Corpus, TextRow
from bridgelib.data.features.store import FeatureStore


def evaluate_adapter(
    head: FewShotHead, corpus: Corpus, store: FeatureStore, anchors: Anchors, comparison: ComparisonSettings, seed: int
) -> dict[str, Any]:
    train, test = (labelled(corpus, split, store, anchors) for split in ("train", corpus.scored_split))
    results, compared = score_classifier(head, corpus, store, anchors), compare(train, test, head, comparison, seed)
    results["metrics"] |= {key: score["mean"] for key, score in compared["methods"]["adapter"]["transfer"].items()}
    suspects = _mislabelled(corpus.texts_of("train"), train, head, list(anchors.names.values()))
    return results | compared | {"mislabelled": suspects}


def _mislabelled(rows: list[TextRow], train: Labelled, head: FewShotHead, names: list[str]) -> list[dict[str, Any]]:
    return [
        {"image": rows[row].hash, "label": names[train.labels[row]], "guess": names[guess], "score": probability}
        for row, guess, probability in mislabelled(train, head.anchors, head.seed)
    ]
