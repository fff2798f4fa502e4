"""Which of a corpus's images a bundle has learned from."""

from pathlib import Path

import numpy as np

from bridgelib.adapter.fewshot import Labelled
from bridgelib.data.corpus import UNLABELLED, Corpus
from bridgelib.data.fingerprints import Fingerprints


def write_captioner_fingerprints(bundle: Path, corpus: Corpus, parent: Path | None = None) -> None:
    """`parent` is the bundle that it was trained further from, whose images it has learned too."""
    own = Fingerprints.of(image for image in corpus.images if image.split == "train")
    (own | Fingerprints.load(parent) if parent else own).save(bundle)


def classifier_fingerprints(corpus: Corpus, shots: int | None, seed: int) -> Fingerprints:
    """Those of the shots that a fit draws with this limit and seed, and of the unlabelled images."""
    rows = corpus.texts_of("train")
    ranks = Labelled(np.empty((len(rows), 0)), np.array([row.text for row in rows])).ranks(seed)
    drawn = {row.hash for row, rank in zip(rows, ranks, strict=True) if shots is None or rank < shots}
    return Fingerprints.of(image for image in corpus.images if image.hash in drawn or image.split == UNLABELLED)
