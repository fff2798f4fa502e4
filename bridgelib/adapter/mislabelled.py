"""Find the shots whose labels the other shots speak against."""

from typing import NamedTuple

import numpy as np

from bridgelib.adapter.algebra import parts, softmax
from bridgelib.adapter.fewshot import Labelled
from bridgelib.adapter.settings import AdapterSettings
from bridgelib.adapter.taught import Taught

_LEAST_ODDS = 3.0  # of another class over the shot's own


class Suspect(NamedTuple):
    row: int
    guess: int  # the class that it looks like
    probability: float  # of that class


def mislabelled(shots: Labelled, anchors: np.ndarray, seed: int) -> list[Suspect]:
    """The surest first. Each shot is judged by a fit without it, so a class's only shot cannot be."""
    classes, labels, counts = np.unique(shots.labels, return_inverse=True, return_counts=True)
    _, held_out_logits = Taught.fit(shots, anchors, AdapterSettings(), seed)
    checkable, found = np.flatnonzero(counts[labels] > 1), []
    for rows in (checkable[part] for part in parts(len(checkable), max(anchors.shape))):
        for row, own in zip(rows.tolist(), softmax(held_out_logits(rows)), strict=True):
            if own.max() > _LEAST_ODDS * own[labels[row]]:
                found.append(Suspect(row, int(classes[own.argmax()]), float(own.max())))
    return sorted(found, key=lambda suspect: -suspect.probability)
