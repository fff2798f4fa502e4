"""The adapter against a plain autograd loop, and the head against that.

Time does not depend on the values, so they are random.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks.case import Bench, Case, Work
from bridgelib.adapter.arrays import unit_rows
from bridgelib.adapter.comparison import compare
from bridgelib.adapter.fewshot import Labelled
from bridgelib.adapter.head import FewShotHead
from bridgelib.adapter.settings import ComparisonSettings
from bridgelib.adapter.structured import StructuredAdapter
from tests.adapter.plain import clustered, plain_fit

_DIM, _SHOTS = 768, 16


def _problem(rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    classes = min(100, rows // _SHOTS)
    return clustered(classes, rows // classes, _DIM)


def plain(bench: Bench, rows: int) -> Work:
    problem, adapter = _problem(rows), StructuredAdapter(_DIM)
    plain_fit(adapter, *problem, epochs=2)
    return Work(lambda: plain_fit(adapter, *problem), 1, repeats=1 + 480 // rows)


def fit(bench: Bench, rows: int) -> Work:
    problem, adapter = _problem(rows), StructuredAdapter(_DIM)
    adapter.fit(*problem, epochs=2)
    return Work(lambda: adapter.fit(*problem), 1, repeats=1 + 480 // rows)


def tuned(bench: Bench, rows: int) -> Work:
    problem = _problem(rows)
    return Work(lambda: StructuredAdapter.tuned(*problem), 1, repeats=1 + 480 // rows)


def many_classes(bench: Bench, fitter: Callable[..., object], classes: int) -> Work:
    # A hundred classes at a time, so that drawing them is not the peak of memory.
    embeddings, labels, anchors = zip(
        *(clustered(100, _SHOTS, _DIM, seed=seed) for seed in range(classes // 100)), strict=True
    )
    problem = (
        np.vstack(embeddings),
        np.concatenate([own + 100 * part for part, own in enumerate(labels)]),
        np.vstack(anchors),
    )
    return Work(lambda: fitter(*problem), 1)


def comparison(bench: Bench, classes: int) -> Work:
    """The report's, on a set of 100 classes, with at most this many compared."""
    embeddings, labels, anchors = clustered(100, _SHOTS + 10, _DIM)
    images = Labelled(unit_rows("embeddings", embeddings), labels)
    train, test = images[: 100 * _SHOTS], images[100 * _SHOTS :]
    head = FewShotHead.fit(train.embeddings, train.labels, anchors)
    return Work(lambda: compare(train, test, head, ComparisonSettings(classes=classes), 0), 1)


def descent(*problem: np.ndarray) -> StructuredAdapter:
    return StructuredAdapter(_DIM).fit(*problem)


CASES = {
    f"{ours.__name__}-{rows}": Case(
        f"adapter {ours.__name__}, {rows:,} rows", "fits", partial(plain, rows=rows), partial(ours, rows=rows)
    )
    for rows in (160, 1600, 16000)
    for ours in (fit, tuned)
}
CASES["head"] = Case(
    "FewShotHead, 1,000 classes of 16 shots, against the adapter's `fit`",
    "fits",
    partial(many_classes, fitter=descent, classes=1000),
    partial(many_classes, fitter=FewShotHead.fit, classes=1000),
)
CASES["comparison"] = Case(
    "comparing methods at 100 classes, against comparing on all of them",
    "comparisons",
    partial(comparison, classes=100),
    partial(comparison, classes=ComparisonSettings.classes),
)
