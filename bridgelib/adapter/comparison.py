"""The head beside other methods, on the same embeddings, shots and splits."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from bridgelib.adapter.baselines import BASELINES, Method
from bridgelib.adapter.fewshot import Labelled
from bridgelib.adapter.head import FewShotHead
from bridgelib.adapter.predictions import Predictions, reliability
from bridgelib.adapter.settings import AdapterSettings, ComparisonSettings
from bridgelib.adapter.transfer import hit_rate, transfer_scores
from bridgelib.adapter.validation import chosen_setting, fit_with
from bridgelib.core.intervals import over_seeds
from bridgelib.core.progress import progress
from bridgelib.core.workers import side_by_side

_SHOTS = (1, 2, 4, 8, 16)
_MOST_IMAGES = 2000  # to score, and unlabelled, so that the time does not grow with the data
_TRANSFER = "transfer"


@dataclass(frozen=True)
class _Contest:
    train: Labelled
    test: Labelled
    anchors: np.ndarray
    most_shots: int | None
    seeds: range

    @cached_property
    def is_base(self) -> np.ndarray:
        return np.arange(len(self.anchors)) < (len(self.anchors) + 1) // 2

    def trials(self) -> Iterator[tuple[str, int, Labelled]]:
        """The kind, seed and shots of each. The kind is the number of shots, or that only the base classes have any."""
        most = self.most_shots or _SHOTS[-1]
        base = self.train[self.is_base[self.train.labels]]
        counts = sorted({min(count, int(np.bincount(self.train.labels).max())) for count in (*_SHOTS, most)})
        for seed in self.seeds:
            yield from ((str(count), seed, self.train.shots(count, seed)) for count in counts)
            if len(np.unique(base.labels)) >= 2 and len(np.unique(self.is_base[self.test.labels])) == 2:
                yield _TRANSFER, seed, base.shots(most, seed)

    def standing(self, title: str, scores: list[tuple[str, np.ndarray]], *, joint: bool = True) -> dict[str, Any]:
        """From each trial's kind and scores on the test images."""
        by_shots, transfer = defaultdict(list), defaultdict(list)
        for kind, own in scores:
            if kind != _TRANSFER:
                by_shots[kind].append(100 * hit_rate(own, self.test.labels))
                continue
            for key, value in transfer_scores(own, self.test.labels, self.is_base).items():
                if joint or key != "joint_harmonic_mean":
                    transfer[key].append(100 * value)
        return {
            "title": title,
            "by_shots": {count: over_seeds(values) for count, values in by_shots.items()},
            "transfer": {key: over_seeds(values) for key, values in transfer.items()},
        }


def compare(
    train: Labelled, test: Labelled, head: FewShotHead, settings: ComparisonSettings, seed: int
) -> dict[str, Any]:
    """The classes compared, and each method's title, accuracy by shots and base-to-new scores, in percent."""
    generator = np.random.default_rng(seed)
    classes = _sampled_classes(train, test, len(head.anchors), settings.classes, generator)
    train, test = train.of_classes(classes), test.of_classes(classes)
    test = test[np.sort(generator.permutation(len(test.labels))[:_MOST_IMAGES])]
    contest = _Contest(train, test, head.anchors[classes], head.settings.shots, range(seed, seed + settings.seeds))
    pool = generator.permutation(head.unlabelled)[:_MOST_IMAGES]

    # NumPy's idle threads would spin on the cores that torch is using.
    with threadpool_limits({"libscipy_openblas": 1}):
        methods = {"adapter": _ours("This classifier", contest, pool, head.settings)}
        if len(pool):
            methods["without_pool"] = _ours("The same without unlabelled images", contest, None, head.settings)
        names = list(dict.fromkeys(("zero_shot", *settings.baselines)))
        standings = side_by_side(lambda name: _baseline(BASELINES[name], contest), names, torch.device("cpu"))
        methods |= zip(names, progress("Comparing methods", "method", standings, total=len(names)), strict=True)
    return {"compared_classes": len(classes), "methods": methods}


def _sampled_classes(
    train: Labelled, test: Labelled, count: int, most: int, generator: np.random.Generator
) -> np.ndarray:
    """Those that have images on both sides come first, and then those that have shots."""
    lacks_shots, lacks_test = (~np.isin(np.arange(count), own.labels) for own in (train, test))
    order = np.lexsort((generator.random(count), lacks_test, lacks_shots))
    if lacks_test[order[:most]].all():  # No class is on both sides.
        order = np.roll(order, most // 2)
    return np.sort(order[:most])


def _ours(title: str, contest: _Contest, pool: np.ndarray | None, settings: AdapterSettings) -> dict[str, Any]:
    scores, predictions = [], defaultdict(list)
    for kind, seed, shots in contest.trials():
        head = FewShotHead.fit(shots.embeddings, shots.labels, contest.anchors, pool, seed, settings=settings)
        scores.append((kind, head.log_probabilities(contest.test.embeddings)))
        if kind != _TRANSFER:
            predictions[kind].append(Predictions.of(head, contest.test))
    return contest.standing(title, scores) | {
        "reliability": {key: reliability(*own) for key, own in predictions.items()}
    }


def _baseline(method: Method, contest: _Contest) -> dict[str, Any]:
    """Its setting for each kind of trial is chosen once, on the first draw's shots."""
    scores, chosen = [], {}
    for kind, seed, shots in contest.trials():
        if kind not in chosen:
            chosen[kind] = chosen_setting(method, shots, contest.anchors, seed, for_transfer=kind == _TRANSFER)
        scores.append((kind, fit_with(method, shots, contest.anchors, seed, chosen[kind])(contest.test.embeddings)))
    return contest.standing(method.title, scores, joint=method.joint)
