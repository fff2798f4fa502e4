"""Choose a baseline's settings as `tuned` chooses its own: from the shots alone, by the same merit."""

from collections.abc import Callable

import numpy as np

from bridgelib.adapter.baselines import Method
from bridgelib.adapter.fewshot import Labelled
from bridgelib.adapter.transfer import class_folds, hit_rate, merit, transfer_scores

_FOLDS, _CLASSES_FOR_ONE_FOLD = 2, 13  # With many classes, one fold holds out images enough, in half the time.


def chosen_setting(
    method: Method, shots: Labelled, anchors: np.ndarray, seed: int, *, for_transfer: bool
) -> tuple[float, ...]:
    """Classes are held out only where the method will be judged on new ones."""
    ranks, sizes = shots.ranks(seed), np.bincount(shots.labels)[shots.labels]
    masks = (
        list(class_folds(shots.labels, len(anchors), 1, np.random.default_rng(seed)))
        if for_transfer and method.joint
        else []
    )
    merits = np.zeros(len(method.grid))
    folds = _FOLDS if len(anchors) < _CLASSES_FOR_ONE_FOLD else 1
    for fold in range(folds if len(method.grid) > 1 else 0):
        is_base = masks[fold] if masks else np.ones(len(anchors), bool)
        held_images = (ranks % 4 == fold) & (sizes > 1) & is_base[shots.labels]
        held = held_images | ~is_base[shots.labels]
        for index, setting in enumerate(method.grid if held_images.any() else ()):
            scores = fit_with(method, shots[~held], anchors, seed, setting)(shots.embeddings[held])
            labels = shots.labels[held]
            merits[index] += merit(transfer_scores(scores, labels, is_base)) if masks else hit_rate(scores, labels)
    return method.grid[int(merits.argmax())]


def fit_with(
    method: Method, shots: Labelled, anchors: np.ndarray, seed: int, setting: tuple[float, ...]
) -> Callable[[np.ndarray], np.ndarray]:
    """Scores against all `anchors`. The method sees only those that have shots."""
    taught, labels = np.unique(shots.labels, return_inverse=True)
    order = np.concatenate([taught, np.setdiff1d(np.arange(len(anchors)), taught)])
    scorer = method.fit(Labelled(shots.embeddings, labels), anchors[taught], seed, *setting)
    return lambda queries: scorer(queries, anchors[order])[:, np.argsort(order)]
