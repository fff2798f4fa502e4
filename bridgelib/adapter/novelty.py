"""How unlike the shots an image is, on a scale that held-out shots set."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bridgelib.adapter.fewshot import Labelled
from bridgelib.adapter.gaussians import Gaussians, Position

FLAGGED_SHARE = 0.05
_NORMAL_QUANTILE = 1.645  # the 95th percentile
_SHOTS_FOR_A_QUANTILE = 20  # With this many held out, their own quantile and the normal one count alike.
_SHOTS_FOR_A_SPREAD = 3  # the same, for a class's own spread against the common one
_USUAL_DEVIATION, _USUAL_DISTANCE = 0.38, -2.0  # in log squared distance, as SigLIP2's are
_USUAL_COSINE_DEVIATION = 0.1
_HANDICAP = 0.5  # of distance against direction: a stranger that is far at all is very far
_WEIGHT_OF_THE_USUAL = 4  # in held-out shots


class Gap(NamedTuple):
    """How much nearer an image is to its own class than to the next. It stands in where no shot can be held out."""

    sharpness: float  # Classes that zero-shot tells apart also lie apart.
    few_classes: float  # over their number


GAP = Gap(sharpness=0.07, few_classes=0.4)  # chosen by benchmarks/constants.py


@dataclass(frozen=True)
class Scale:
    mean: float
    deviation: float

    @classmethod
    def of(cls, values: np.ndarray, usual: Scale) -> Scale:
        """With few values, it stays near the usual one."""
        weight = len(values) + _WEIGHT_OF_THE_USUAL
        mean = (values.sum() + _WEIGHT_OF_THE_USUAL * usual.mean) / weight
        variance = (((values - mean) ** 2).sum() + _WEIGHT_OF_THE_USUAL * usual.deviation**2) / weight
        return cls(float(mean), float(np.sqrt(variance)))

    def standardised(self, values: np.ndarray) -> np.ndarray:
        return (values - self.mean) / self.deviation


_STANDARD = Scale(0.0, 1.0)


@dataclass(frozen=True)
class Novelty:
    """A stranger is far from every class, or points toward none: a blank image lies in the middle of them all."""

    spreads: np.ndarray  # [classes]: how much further than usual a class's images lie from its mean
    known: Scale  # of a known image's distance to its nearest class
    unseen: Scale  # of that distance for an image of the same kind whose class has no shots
    cosine: Scale | None = None  # of a known image's best cosine, if enough shots can be held out to tell
    overall: Scale = _STANDARD
    threshold: float = _NORMAL_QUANTILE

    @classmethod
    def fit(cls, gaussians: Gaussians, shots: Labelled, sample: Labelled, sharpness: float) -> Novelty:
        """The scales are measured on `sample`, some of the shots."""
        spreads, position = _spreads(gaussians, shots), gaussians.left_out(sample)
        distances, is_own = position.distances, sample.labels[:, None] == np.arange(len(spreads))
        apart = np.where(is_own, np.inf, distances).min(1) if len(spreads) > 1 else np.array([_USUAL_DISTANCE])
        unseen = Scale.of(apart, Scale(float(apart.mean()), _USUAL_DEVIATION))

        checkable = gaussians.counts[sample.labels] > 1
        gap = GAP.sharpness * sharpness + GAP.few_classes / len(spreads)
        known = Scale.of((distances - spreads).min(1)[checkable], Scale(unseen.mean - gap, _USUAL_DEVIATION))
        fit = cls(spreads, known, unseen)
        # A class of two is one shot when the other is left out, and its direction is then too rough to set a scale.
        if len(spreads) > 1 and (gaussians.counts[sample.labels] > 2).sum() >= _SHOTS_FOR_A_QUANTILE:
            cosines = position.cosines(np.exp(known.mean)).max(1)[checkable]
            fit = replace(fit, cosine=Scale.of(cosines, Scale(float(cosines.mean()), _USUAL_COSINE_DEVIATION)))
            scores = fit.scores(position)[checkable]
            fit = replace(fit, overall=Scale(float(scores.mean()), float(scores.std()) or 1.0))
        return replace(fit, threshold=_threshold(fit.scores(position)[checkable]))

    def scores(self, position: Position) -> np.ndarray:
        """In standard deviations above a known image's mean."""
        far = self.remoteness(position)
        if self.cosine is None:
            return far
        astray = -self.cosine.standardised(position.cosines(np.exp(self.known.mean)).max(1))
        return self.overall.standardised(np.maximum(far - _HANDICAP, astray))

    def remoteness(self, position: Position) -> np.ndarray:
        """The same, by distance alone."""
        return self.known.standardised((position.distances - self.spreads).min(1))


def _spreads(gaussians: Gaussians, shots: Labelled) -> np.ndarray:
    own = gaussians.left_out_own(shots)
    several = np.isfinite(own)
    excess = own[several] - own[several].sum() / max(1, several.sum())
    return np.bincount(shots.labels[several], excess, len(gaussians.counts)) / (gaussians.counts + _SHOTS_FOR_A_SPREAD)


def _threshold(scores: np.ndarray) -> float:
    if not len(scores):
        return _NORMAL_QUANTILE
    own = np.quantile(scores, 1 - FLAGGED_SHARE, method="weibull")  # A new image passes it with that chance.
    return float(np.average([own, _NORMAL_QUANTILE], weights=[len(scores), _SHOTS_FOR_A_QUANTILE]))
