"""Decide between the classes that have shots and those that have only a name."""

from typing import NamedTuple

import numpy as np

from bridgelib.adapter.algebra import log_softmax
from bridgelib.adapter.gaussians import Position
from bridgelib.adapter.taught import Taught


class Weights(NamedTuple):
    margin: float  # the adapter's, of the best new class over the best taught one, in zero-shot's logits
    remoteness: float
    sharpness: float  # Where zero-shot is weak, its margin says less for a class without shots than it should.
    bias: float


# Chosen across data sets by benchmarks/constants.py. Shots alone cannot set these: they hold no new class.
WEIGHTS = Weights(margin=0.85, remoteness=0.85, sharpness=-0.8, bias=0.4)
_REMOTENESS_RANGE = (-3, 8)
_MOST_LOG_ODDS = 30  # so that neither side's probabilities round to zero and lose their order


def gated(taught: Taught, rows: np.ndarray, position: Position, anchors: np.ndarray) -> np.ndarray:
    """Log probabilities, [rows, taught classes + anchors]. The gate moves all of `anchors` alike."""
    among_taught = log_softmax(taught.logits(rows, position))
    if not len(anchors):
        return among_taught
    among_new = log_softmax((rows @ anchors.T).astype(np.float64) / taught.temperature)
    log_odds = _log_odds(taught, rows, position, anchors)
    return np.hstack([among_taught - np.logaddexp(0, log_odds), among_new - np.logaddexp(0, -log_odds)])


def _log_odds(taught: Taught, rows: np.ndarray, position: Position, anchors: np.ndarray) -> np.ndarray:
    """[rows, 1]: that the class is one of `anchors`."""
    margin = (rows @ taught.adapter.readers(anchors).T).max(1) - (rows @ taught.readers.T).max(1)
    log_odds = (
        WEIGHTS.margin * margin / taught.temperature
        + WEIGHTS.remoteness * taught.novelty.remoteness(position).clip(*_REMOTENESS_RANGE)
        + WEIGHTS.sharpness * np.log(taught.sharpness)
        + WEIGHTS.bias
    )
    return log_odds.clip(-_MOST_LOG_ODDS, _MOST_LOG_ODDS)[:, None]
