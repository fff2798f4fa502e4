"""95% intervals."""

import math
from collections.abc import Callable, Sequence

import numpy as np

_RESAMPLES = 500


def over_items(count: int, score: Callable[[np.ndarray], dict[str, float]]) -> dict[str, list[float]]:
    """Bootstrap intervals of what `score` finds on a sample of the indices below `count`."""
    generator = np.random.default_rng(0)
    samples = [score(generator.integers(count, size=count)) for _ in range(_RESAMPLES)]
    return {name: np.percentile([sample[name] for sample in samples], [2.5, 97.5]).tolist() for name in samples[0]}


def of_share(hits: np.ndarray) -> list[float]:
    """Wilson's interval, in percent. Unlike a bootstrap, it does not shrink to nothing at 100%."""
    count, share, z = len(hits), float(hits.mean()), 1.96
    centre, reach = share + z**2 / (2 * count), z * math.sqrt(share * (1 - share) / count + z**2 / (4 * count**2))
    return [100 * (centre + side * reach) / (1 + z**2 / count) for side in (-1, 1)]


def over_seeds(values: Sequence[float]) -> dict[str, float]:
    """The mean, and the half-width of Student's interval around it."""
    from scipy.stats import t

    reach = t.ppf(0.975, len(values) - 1) * np.std(values, ddof=1) / math.sqrt(len(values))
    return {"mean": float(np.mean(values)), "margin": float(reach)}
