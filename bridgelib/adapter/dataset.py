"""A corpus's images as the classifier's head takes them."""

import numpy as np

from bridgelib.adapter.anchors import Anchors
from bridgelib.adapter.arrays import unit_rows
from bridgelib.adapter.fewshot import Labelled
from bridgelib.adapter.head import FewShotHead
from bridgelib.adapter.settings import AdapterSettings
from bridgelib.data.corpus import UNLABELLED, Corpus
from bridgelib.data.features.store import FeatureStore


def labelled(corpus: Corpus, split: str, store: FeatureStore, anchors: Anchors) -> Labelled:
    anchors.require_encoder(store.spec.backbone)
    rows, indices = corpus.texts_of(split), {label: index for index, label in enumerate(anchors.labels)}
    return Labelled(
        unit_rows("embeddings", store.pooled([row.hash for row in rows])),
        np.array([indices[row.text] for row in rows]),
    )


def fit_head(
    corpus: Corpus, store: FeatureStore, anchors: Anchors, settings: AdapterSettings, seed: int
) -> FewShotHead:
    shots = labelled(corpus, "train", store, anchors).shots(settings.shots, seed)
    images = [image.hash for image in corpus.images if image.split == UNLABELLED]
    unlabelled = store.pooled(images) if images else None
    return FewShotHead.fit(shots.embeddings, shots.labels, anchors.vectors, unlabelled, seed, settings=settings)
