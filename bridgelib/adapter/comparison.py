"""The adapter beside other methods, on the same embeddings, shots and splits."""

from collections import defaultdict
from itertools import product
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from bridgelib.adapter.baselines import BASELINES, Method
from bridgelib.adapter.fewshot import Labelled, fit_adapter
from bridgelib.adapter.settings import AdapterSettings, ComparisonSettings
from bridgelib.adapter.transfer import hit_rate, transfer_scores
from bridgelib.adapter.validation import fit_validated
from bridgelib.core.intervals import over_seeds
from bridgelib.core.progress import progress

_SHOTS = (1, 2, 4, 8, 16)


def compare(
    train: Labelled,
    test: Labelled,
    anchors: np.ndarray,
    adapter: AdapterSettings,
    settings: ComparisonSettings,
    seed: int,
) -> dict[str, Any]:
    """Each method's title, all-class accuracy by shots, and base-to-new scores, in percent."""
    ours = Method("This adapter", lambda shots, taught, seed: fit_adapter(shots, taught, adapter, seed).scores)
    methods = {"adapter": ours} | {name: BASELINES[name] for name in ("zero_shot", *settings.baselines)}
    counts = sorted({min(count, int(np.bincount(train.labels).max())) for count in (*_SHOTS, adapter.shots)})
    is_base = np.arange(len(anchors)) < (len(anchors) + 1) // 2
    base = train[is_base[train.labels]]
    can_transfer = len(np.unique(base.labels)) >= 2 and len(np.unique(is_base[test.labels])) == 2

    by_shots: dict[str, dict[str, list[float]]] = {name: defaultdict(list) for name in methods}
    transfer: dict[str, dict[str, list[float]]] = {name: defaultdict(list) for name in methods}
    # NumPy's idle threads would spin on the cores that torch is using.
    with threadpool_limits({"libscipy_openblas": 1}):
        for draw, name in progress(
            "Comparing methods", "method", list(product(range(seed, seed + settings.seeds), methods))
        ):
            for count in counts:
                scorer = fit_validated(methods[name], train.shots(count, draw), anchors, draw, for_transfer=False)
                by_shots[name][str(count)].append(100 * hit_rate(scorer(test.embeddings), test.labels))
            if can_transfer:
                scorer = fit_validated(methods[name], base.shots(adapter.shots, draw), anchors, draw, for_transfer=True)
                for key, value in transfer_scores(scorer(test.embeddings), test.labels, is_base).items():
                    if methods[name].joint or key != "joint_harmonic_mean":
                        transfer[name][key].append(100 * value)
    return {
        name: {
            "title": method.title,
            "by_shots": {count: over_seeds(values) for count, values in by_shots[name].items()},
            "transfer": {key: over_seeds(values) for key, values in transfer[name].items()},
        }
        for name, method in methods.items()
    }
