"""Choose FewShotHead's fitted constants. Each set is then scored with those that the other sets chose."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import product
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarks.tasks import ClassSet, Task
from bridgelib.adapter import gate, novelty, pool, taught
from bridgelib.adapter.head import FewShotHead

type Constants = dict[str, Any]  # by their dotted names in bridgelib.adapter
_DRAWS, _SPLITS = 4, 20
_POINTS_A_NAT = 5


@contextmanager
def using(constants: Mapping[str, Any]) -> Iterator[None]:
    with ExitStack() as patches:
        for name, value in constants.items():
            patches.enter_context(patch(f"bridgelib.adapter.{name}", value))
        yield


def choose(sets: Sequence[ClassSet]) -> dict[str | None, Constants]:
    """For each set's name, the constants that the others choose. For None, those that all choose."""
    groups = {left_out: [own for own in sets if own.name != left_out] for left_out in [None, *(s.name for s in sets)]}
    chosen: dict[str | None, Constants] = {name: {} for name in groups}
    for name, (candidates, merit) in _GRIDS.items():
        merits = {}
        for candidate in candidates:
            with using({name: candidate}):
                merits[candidate] = {own.name: merit(own) for own in sets}
        for left_out, group in groups.items():
            totals = [sum(merits[candidate][own.name] for own in group) for candidate in candidates]
            chosen[left_out][name] = candidates[int(np.argmax(totals))]
    return chosen


@cache
def _without_pool(own: ClassSet) -> list[tuple[Task, FewShotHead]]:
    return [(task, task.fitted()) for task in own.half_new(_SPLITS)]


def _gated(own: ClassSet) -> float:
    """Joint H. Many gates nearly tie on that, so their calibration counts too."""
    return sum(
        task.transfer(logs)["joint_harmonic_mean"] + _POINTS_A_NAT * _log_likelihood(task, logs)
        for task, head in _without_pool(own)
        for logs in [head.log_probabilities(task.scored.embeddings)]
    )


def _log_likelihood(task: Task, logs: np.ndarray) -> float:
    return float(logs[np.arange(len(logs)), task.scored.labels].mean())


def _calibrated(own: ClassSet) -> float:
    tasks = (task for shots in (1, 2, 8) for task in own.all_classes(shots, _DRAWS))
    return sum(_log_likelihood(task, task.fitted().log_probabilities(task.scored.embeddings)) for task in tasks)


def _flagged_as_meant(own: ClassSet) -> float:
    heads = ((task.fitted(), task.scored.embeddings) for task in own.all_classes(1, _DRAWS))
    share = np.mean([head.novelty(rows) > head.novelty_threshold for head, rows in heads])
    return -abs(float(share) - novelty.FLAGGED_SHARE)


def _pooled(own: ClassSet) -> float:
    """Joint H with an even pool and with a skewed one."""
    return sum(
        task.transfer(task.fitted(pools[kind]).probabilities(task.scored.embeddings))["joint_harmonic_mean"]
        for draw, task in enumerate(own.half_new(_SPLITS // 2))
        for pools in [task.pools(task.pool.embeddings[:0], draw)]
        for kind in ("a pool", "a skewed pool")
    )


_GRIDS: dict[str, tuple[list[Any], Callable[[ClassSet], float]]] = {
    "taught.MIX": ([taught.Mix(*own) for own in product((0.3, 0.6), (20.0, 26.0, 34.0), (1.5, 2.5))], _calibrated),
    "novelty.GAP": ([novelty.Gap(*own) for own in product((0.07, 0.11, 0.15), (0.0, 0.4, 0.8))], _flagged_as_meant),
    "gate.WEIGHTS": (
        [gate.Weights(*own) for own in product((0.85, 1.15), (0.6, 0.85), (-0.4, -0.8), (0.0, 0.4, 0.8, 1.2))],
        _gated,
    ),
    "pool.WEIGHTS": ([pool.Weights(*own) for own in product((50.0, 80.0, 120.0), (24.0, 48.0), (0.0, 1.0))], _pooled),
}
