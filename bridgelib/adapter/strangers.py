"""Tell which unlabelled images are of the classes at all, and how far such a pool can be trusted."""

from typing import NamedTuple

import numpy as np

from bridgelib.adapter.algebra import sigmoid
from bridgelib.adapter.novelty import Scale
from bridgelib.adapter.taught import Taught

# docs/methods.md says where these came from. Strangeness and remoteness are in standard deviations.
_STRANGE, _STRANGE_IF_ALL_TAUGHT, _STRANGE_WIDTH = 4.3, 2.7, 0.7
_BEST_WEIGHT, _LEAD_WEIGHT = 0.5, 0.7
_USUAL_NAME_DEVIATION = 2.0  # in zero-shot's logits
_WARINESS = 6  # For each stranger that is caught, others pass for members.
_KNOWN = 1.0  # the most remoteness of an image that is like the shots
_LEAST_KNOWN_SHARE = 0.6  # of those, against what an even pool would hold
_NO_NEW_CLASSES, _NEW_CLASSES = -0.15, 0.1  # a pool's mean remoteness, without such images and with them
_MOST_REMOTENESS = 3.0  # that one image adds to that mean


class Membership(NamedTuple):
    weights: np.ndarray  # [images], from 0 for a stranger to 1
    trust: float  # from 0 to 1

    @classmethod
    def of(cls, taught: Taught, shots: np.ndarray, pool: np.ndarray, anchors: np.ndarray) -> Membership:
        """A stranger is further from the shots than their classes are from each other, and fits no name."""
        position = taught.gaussians.position(taught.gaussians.whitening(pool))
        best, lead = (
            _shortfall(of_pool, of_shots, _USUAL_NAME_DEVIATION * taught.temperature)
            for of_pool, of_shots in zip(_naming(pool, anchors), _naming(shots, anchors), strict=True)
        )
        strangeness = taught.novelty.unseen.standardised(position.distances.min(1))
        strangeness += _BEST_WEIGHT * best + _LEAD_WEIGHT * lead.clip(min=0)
        # Where every class has shots, an image as far off as a new class would be is already a stranger.
        limit = _STRANGE if len(taught.anchors) < len(anchors) else _STRANGE_IF_ALL_TAUGHT
        weights = sigmoid((limit - strangeness) / _STRANGE_WIDTH).astype(np.float32)

        # A pool of the right kind holds images like the shots. If some classes have no shots, it holds others too.
        remoteness, taught_share = taught.novelty.remoteness(position), len(taught.anchors) / len(anchors)
        like_the_shots = (remoteness < _KNOWN).mean() / taught_share
        trust = weights.mean() ** _WARINESS * min(1, like_the_shots / _LEAST_KNOWN_SHARE) ** 2
        if taught_share < 1:
            mean = np.average(remoteness.clip(-_MOST_REMOTENESS, _MOST_REMOTENESS), weights=weights + 1e-9)
            trust *= np.interp(mean, [_NO_NEW_CLASSES, _NEW_CLASSES], [0, 1])
        return cls(weights, float(trust))


def _naming(rows: np.ndarray, anchors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's best cosine to a name, and that one's lead over the mean."""
    cosines = rows @ anchors.T
    return cosines.max(1), cosines.max(1) - cosines.mean(1)


def _shortfall(values: np.ndarray, of_shots: np.ndarray, usual_deviation: float) -> np.ndarray:
    return -Scale.of(of_shots, Scale(float(of_shots.mean()), usual_deviation)).standardised(values)
