"""The order in which examples are seen."""

import numpy as np

# Examples are sorted by length within this many batches: little padding, and new company each epoch.
_BATCHES_SORTED_TOGETHER = 16


def plan_batches(lengths: np.ndarray, batch_size: int, epochs: int, seed: int) -> list[np.ndarray]:
    """Every step's members. Each epoch shows each example once, in batches of similar length."""
    generator, plan = np.random.default_rng(seed), []
    for _ in range(epochs):
        batches = np.array_split(generator.permutation(len(lengths)), -(-len(lengths) // batch_size))
        for start in range(0, len(batches), _BATCHES_SORTED_TOGETHER):
            group = slice(start, start + _BATCHES_SORTED_TOGETHER)
            members = np.concatenate(batches[group])
            batches[group] = np.array_split(members[np.argsort(lengths[members], kind="stable")], len(batches[group]))
        plan += [batches[index] for index in generator.permutation(len(batches))]
    return plan


def plan_modes(steps: int, low: bool, mixed: float, seed: int) -> list[bool]:
    """Whether each step is in low-token mode. `low` is the main mode, and the share `mixed` takes the other."""
    return [low != (place < mixed * steps) for place in np.random.default_rng([seed, 1]).permutation(steps).tolist()]
