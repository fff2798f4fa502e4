"""The methods that users would pick instead, each with the settings that it may choose among."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch.nn import functional

from bridgelib.adapter.adam import Adam
from bridgelib.adapter.fewshot import Labelled
from bridgelib.adapter.structured import StructuredAdapter

# Unit embeddings and unit anchors to scores. The anchors start with those of the fit, which each had shots.
type Scorer = Callable[[np.ndarray, np.ndarray], np.ndarray]
_LOGIT_SCALE = 100.0  # that of the papers
_EPOCHS = 100


@dataclass(frozen=True)
class Method:
    title: str
    fit: Callable[..., Scorer]  # takes shots, anchors, a seed, then one of `grid`
    grid: Sequence[tuple[Any, ...]] = ((),)  # the first is used where there is nothing to validate on
    joint: bool = True  # whether its scores for base classes can be compared with those for new ones


def zero_shot(shots: Labelled, anchors: np.ndarray, seed: int) -> Scorer:
    return lambda queries, all_anchors: queries @ all_anchors.T


def fixed_defaults(shots: Labelled, anchors: np.ndarray, seed: int) -> Scorer:
    return StructuredAdapter(anchors.shape[1]).fit(shots.embeddings, shots.labels, anchors, seed=seed).scores


def full_matrix(shots: Labelled, anchors: np.ndarray, seed: int, weight_decay: float) -> Scorer:
    adapter = StructuredAdapter(anchors.shape[1], weight_decay=weight_decay, full=True)
    return adapter.fit(shots.embeddings, shots.labels, anchors, epochs=_EPOCHS, lr=1e-3, seed=seed).scores


def linear_probe(shots: Labelled, anchors: np.ndarray, seed: int, penalty: float) -> Scorer:
    probe = LogisticRegression(alpha=penalty, max_iter=1000).fit(shots.embeddings, shots.labels)
    return _with_base_scores(probe.predict_proba, 0.0, apart=True)


def clip_adapter(shots: Labelled, anchors: np.ndarray, seed: int, ratio: float) -> Scorer:
    """Gao et al. 2021: a bottleneck network, blended with the embedding."""
    dim, generator = anchors.shape[1], torch.Generator().manual_seed(seed)
    down, up = (
        torch.empty(shape).uniform_(-(shape[0] ** -0.5), shape[0] ** -0.5, generator=generator).requires_grad_()
        for shape in ((dim, max(1, dim // 4)), (max(1, dim // 4), dim))
    )

    def logits(queries: np.ndarray, all_anchors: np.ndarray) -> torch.Tensor:
        inputs = torch.from_numpy(queries)
        blended = inputs.lerp(((inputs @ down).relu() @ up).relu(), ratio)
        return _LOGIT_SCALE * functional.normalize(blended) @ torch.from_numpy(all_anchors).T

    adam = Adam([down, up], lr=1e-3, weight_decay=5e-4)
    for _ in range(_EPOCHS):
        loss = functional.cross_entropy(logits(shots.embeddings, anchors), torch.from_numpy(shots.labels))
        adam.step(*torch.autograd.grad(loss, [down, up]))
    return lambda queries, all_anchors: logits(queries, all_anchors).detach().numpy()


def tip_adapter(shots: Labelled, anchors: np.ndarray, seed: int, weight: float, sharpness: float) -> Scorer:
    """Zhang et al. 2022, without training: the shots vote by their nearness."""
    votes = np.eye(len(anchors), dtype=np.float32)[shots.labels]
    return _with_base_scores(
        lambda queries: weight * np.exp(sharpness * (queries @ shots.embeddings.T - 1)) @ votes, _LOGIT_SCALE
    )


def gaussian_discriminant(shots: Labelled, anchors: np.ndarray, seed: int, weight: float) -> Scorer:
    """Wang et al. 2024: Gaussian classes with one shrunk covariance, added to zero-shot."""
    count, dim = shots.embeddings.shape
    means = np.stack([shots.embeddings[shots.labels == label].mean(0) for label in range(len(anchors))])
    residuals = shots.embeddings - means[shots.labels]
    # With one shot a class there is no spread within classes, and that between them stands in.
    trace = (residuals**2).sum() / max(1, count - 1) or means.var(0).sum() + 1e-6
    readers = dim * np.linalg.solve(residuals.T @ residuals + trace * np.eye(dim, dtype=np.float32), means.T)
    biases = -(means * readers.T).sum(1) / 2
    return _with_base_scores(lambda queries: weight * (queries @ readers + biases), _LOGIT_SCALE, apart=True)


def _with_base_scores(
    extra: Callable[[np.ndarray], np.ndarray], zero_shot_weight: float, *, apart: bool = False
) -> Scorer:
    """Classes without shots keep their zero-shot order. With `apart`, they all rank below the others."""

    def scores(queries: np.ndarray, all_anchors: np.ndarray) -> np.ndarray:
        cosines, added = (queries @ all_anchors.T).astype(np.float64), extra(queries)
        base = zero_shot_weight * cosines[:, : added.shape[1]] + added
        return np.hstack([base, _LOGIT_SCALE * cosines[:, added.shape[1] :] + apart * (base.min() - 2 * _LOGIT_SCALE)])

    return scores


BASELINES = {
    "zero_shot": Method("Zero-shot", zero_shot),
    "fixed_defaults": Method("Untuned adapter", fixed_defaults),
    "full": Method("Full-matrix adapter", full_matrix, [(0.3,), (3.0,), (0.03,)]),
    "linear_probe": Method("Linear probe", linear_probe, [(0.01,), (1.0,), (0.1,), (1e-3,), (1e-4,)], joint=False),
    "clip_adapter": Method("CLIP-Adapter", clip_adapter, [(0.2,), (0.05,), (0.6,)]),
    "tip_adapter": Method(
        "Tip-Adapter", tip_adapter, list(product((1.0, 0.1, 0.3, 3.0, 10.0, 30.0), (5.5, 2.0, 12.0, 25.0, 50.0)))
    ),
    "gda": Method("GDA", gaussian_discriminant, [(0.01,), (1e-3,), (0.1,), (1.0,)], joint=False),
}
