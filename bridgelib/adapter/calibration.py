"""Make scores into probabilities, from held-out shots and a prior that speaks where those are few."""

import numpy as np

from bridgelib.adapter.algebra import log_softmax, softmax

USUAL_SHARPNESS = 2.5
_SHARPNESSES = USUAL_SHARPNESS * np.exp(np.linspace(-3, 2, 41))
_SHARPNESS_PRIOR = 2.0  # nats for a factor of e from the usual one
_NEWTON_STEPS, _HALVINGS, _LEAST_GAIN = 20, 10, 1e-3


def zero_shot_scale(cosines: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """Zero-shot's temperature, and its sharpness: the spread of its logits, which is high where it is often right."""
    spread, rows = float(cosines.std(1).mean()) + 1e-6, np.arange(len(labels))

    def loss(sharpness: float) -> float:
        surprise = -log_softmax(cosines * (sharpness / spread))[rows, labels].sum()
        return float(surprise + _SHARPNESS_PRIOR * np.log(sharpness / USUAL_SHARPNESS) ** 2)

    sharpness = min(_SHARPNESSES.tolist(), key=loss)
    return spread / sharpness, sharpness


def mixing_weights(terms: np.ndarray, labels: np.ndarray, usual: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    """The likeliest weights for `terms`, [rows, classes, terms], under a normal prior. Each class counts alike."""
    if not len(labels):
        return usual
    rows, shares = np.arange(len(labels)), 1 / np.bincount(labels)[labels]
    shares *= shares.sum() / (shares**2).sum()  # so that they add up to the effective number of rows
    terms = terms - terms[rows, labels, None]

    def loss(weights: np.ndarray) -> float:
        surprise = -shares @ log_softmax(terms @ weights)[rows, labels]
        return float(surprise + (((weights - usual) / deviations) ** 2).sum() / 2)

    weights, least = usual, loss(usual)
    for _ in range(_NEWTON_STEPS):
        weighted = terms * softmax(terms @ weights)[..., None]
        means = weighted.sum(1)
        curvature = np.tensordot(weighted * shares[:, None, None], terms, ((0, 1), (0, 1))) - means.T * shares @ means
        step = np.linalg.solve(curvature + np.diag(deviations**-2), shares @ means + (weights - usual) / deviations**2)
        trials = (weights - step / 2**halving for halving in range(_HALVINGS))
        better = next(((trial, own) for trial in trials if (own := loss(trial)) < least - _LEAST_GAIN), None)
        if better is None:
            break
        weights, least = better
    return weights
