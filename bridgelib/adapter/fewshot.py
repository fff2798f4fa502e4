"""Labelled embeddings, and the shots drawn from them."""

from dataclasses import dataclass

import numpy as np

_PROJECTIONS, _DECIMALS = 4, 3


@dataclass(frozen=True)
class Labelled:
    embeddings: np.ndarray  # [images, width], unit
    labels: np.ndarray  # indices of the anchors

    def __getitem__(self, rows: np.ndarray | slice) -> Labelled:
        return Labelled(self.embeddings[rows], self.labels[rows])

    def ranks(self, seed: int) -> np.ndarray:
        """Each image's place in a shuffle of its own class."""
        order = np.lexsort((np.random.default_rng(seed).random(len(self.labels)), self.labels))
        return (np.arange(len(order)) - np.searchsorted(self.labels[order], self.labels[order]))[np.argsort(order)]

    def shots(self, count: int | None, seed: int) -> Labelled:
        """`count` images of each class, or all that it has. More shots include the fewer."""
        return self if count is None else self[self.ranks(seed) < count]

    def even_sample(self, count: int, seed: int) -> np.ndarray:
        """The rows of at most `count` images, taken from each class in turn."""
        shuffle = np.random.default_rng(seed).random(len(self.labels))
        return np.sort(np.lexsort((shuffle, self.ranks(seed)))[:count])

    def of_classes(self, classes: np.ndarray) -> Labelled:
        """The images of these sorted classes, which are numbered anew from 0."""
        own = self[np.isin(self.labels, classes)]
        return Labelled(own.embeddings, np.searchsorted(classes, own.labels))

    def without_repeats(self) -> Labelled:
        """A shot that came twice would vouch for itself when it is held out."""
        # Scaling a unit vector again can change its last bits, so rows are known by a few rounded projections.
        axes = np.random.default_rng(0).standard_normal((self.embeddings.shape[1], _PROJECTIONS), np.float32)
        keys = np.column_stack([(self.embeddings @ axes).round(_DECIMALS), self.labels])
        firsts = np.unique(keys, axis=0, return_index=True)[1]
        return self if len(firsts) == len(self.labels) else self[np.sort(firsts)]
