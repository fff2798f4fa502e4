"""A labelled split's embeddings, the shots drawn from it, and the adapter that the settings describe."""

from dataclasses import dataclass

import numpy as np

from bridgelib.adapter.anchors import Anchors
from bridgelib.adapter.arrays import unit_rows
from bridgelib.adapter.settings import AdapterSettings
from bridgelib.adapter.structured import StructuredAdapter
from bridgelib.data.corpus import Corpus
from bridgelib.data.features.store import FeatureStore

_USUAL_RANK = 8


@dataclass(frozen=True)
class Labelled:
    embeddings: np.ndarray  # [images, width], unit
    labels: np.ndarray  # indices of the anchors

    @classmethod
    def of(cls, corpus: Corpus, split: str, store: FeatureStore, anchors: Anchors) -> "Labelled":
        anchors.require_encoder(store.spec.backbone)
        rows, indices = corpus.texts_of(split), {label: index for index, label in enumerate(anchors.labels)}
        return cls(
            unit_rows("embeddings", store.pooled([row.hash for row in rows])),
            np.array([indices[row.text] for row in rows]),
        )

    def __getitem__(self, rows: np.ndarray) -> "Labelled":
        return Labelled(self.embeddings[rows], self.labels[rows])

    def ranks(self, seed: int) -> np.ndarray:
        """Each image's place in a shuffle of its own class."""
        order = np.lexsort((np.random.default_rng(seed).random(len(self.labels)), self.labels))
        return (np.arange(len(order)) - np.searchsorted(self.labels[order], self.labels[order]))[np.argsort(order)]

    def shots(self, count: int, seed: int) -> "Labelled":
        """`count` images of each class, or all that it has. More shots include the fewer."""
        return self[self.ranks(seed) < count]


def fit_adapter(shots: Labelled, anchors: np.ndarray, settings: AdapterSettings, seed: int) -> StructuredAdapter:
    if settings.tuned:
        return StructuredAdapter.tuned(shots.embeddings, shots.labels, anchors, seed=seed, rank=settings.rank)
    rank = _USUAL_RANK if settings.rank is None else settings.rank
    adapter = StructuredAdapter(anchors.shape[1], rank=rank, weight_decay=settings.weight_decay)
    return adapter.fit(shots.embeddings, shots.labels, anchors, epochs=settings.epochs, lr=settings.lr, seed=seed)
