"""How well scores serve the classes that had shots (base) and those that had none (new)."""

from collections.abc import Callable, Iterator

import numpy as np


def harmonic_mean(first: float, second: float) -> float:
    return 2 * first * second / (first + second) if first + second else 0.0


def hit_rate(scores: np.ndarray, labels: np.ndarray) -> float:
    return float((scores.argmax(1) == labels).mean())


def transfer_scores(
    scores: np.ndarray,
    labels: np.ndarray,
    is_base: np.ndarray,
    accuracy: Callable[[np.ndarray, np.ndarray], float] = hit_rate,
) -> dict[str, float]:
    """Base and new are each scored among their own anchors; the joint figures among all. Both sides need images."""
    found, joint = {}, []
    for side, classes in (("base", is_base), ("new", ~is_base)):
        rows = classes[labels]
        own_scores, own_labels = scores[rows], labels[rows]
        found[side] = accuracy(own_scores[:, classes], (np.cumsum(classes) - 1)[own_labels])
        joint.append(accuracy(own_scores, own_labels))
    return found | {
        "harmonic_mean": harmonic_mean(found["base"], found["new"]),
        "joint_harmonic_mean": harmonic_mean(*joint),
    }


def merit(scores: dict[str, float]) -> float:
    """What settings are chosen by."""
    return (scores["base"] + scores["new"] + scores["joint_harmonic_mean"]) / 3


def class_folds(labels: np.ndarray, classes: int, rounds: int, generator: np.random.Generator) -> Iterator[np.ndarray]:
    """Masks of the classes that play base. In each round, every class with shots plays new about once."""
    present = np.unique(labels)
    for _ in range(rounds if len(present) >= 3 else 0):
        order, held = generator.permutation(present), max(1, min(len(present) // 2, len(present) - 2))
        for new in (order[:held], order[-held:]):
            yield np.isin(np.arange(classes), np.setdiff1d(present, new))
