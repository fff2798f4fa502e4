"""The adapter, against a plain autograd loop. Time does not depend on the values, so they are random."""

from functools import partial

import numpy as np

from benchmarks.case import Bench, Case, Work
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


CASES = {
    f"{ours.__name__}-{rows}": Case(
        f"adapter {ours.__name__}, {rows:,} rows", "fits", partial(plain, rows=rows), partial(ours, rows=rows)
    )
    for rows in (160, 1600, 16000)
    for ours in (fit, tuned)
}
