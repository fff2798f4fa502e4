"""Splits that follow from each image's content, so that adding data moves no image."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import zip_longest

from bridgelib.data.corpus import SPLITS


@dataclass(frozen=True)
class SplitRule:
    shares: Mapping[str, float]  # of the held-out splits, the first of which must exist
    least: int  # images on each side, in each group, wherever there are enough


CAPTION_SPLITS = SplitRule({"val": 0.1, "test": 0.1}, least=2)
CLASS_SPLITS = SplitRule({"test": 0.3}, least=1)
GIVEN_SPLITS = SplitRule({"test": 0.0}, least=0)  # holds nothing more out
HELD_OUT = ("val", "test")


def draw(image: str, purpose: str, seed: int) -> float:
    """A number in [0, 1) that is the image's own."""
    return int.from_bytes(hashlib.sha256(f"{purpose} {seed} {image}".encode()).digest()[:6]) / 2**48


def assign_splits(
    given: Mapping[str, str | None], groups: Mapping[str, str], rule: SplitRule, seed: int
) -> dict[str, str]:
    """Given splits stand. Where some are given, the rest train, and give up images only if none is held out."""
    splits = {image: split or "train" for image, split in given.items()}
    needed, present = next(iter(rule.shares)), set(given.values())
    # Classes are scored on val if there is no test; captions need val to choose a checkpoint.
    if needed in present or "val" in present:
        return splits
    shares = rule.shares if present == {None} else {needed: rule.shares[needed]}
    for members in _ranked({image: groups[image] for image in splits if splits[image] == "train"}, "split", seed):
        start, bound = 0, 0.0
        for split, share in shares.items():
            bound += share
            count = sum(draw(image, "split", seed) < bound for image in members) - start
            count = min(max(count, rule.least * (split == needed)), len(members) - start - rule.least)
            if count >= rule.least:
                splits |= dict.fromkeys(members[start : start + count], split)
                start += count
    return splits


def sample(splits: Mapping[str, str], groups: Mapping[str, str], limit: int | None, seed: int) -> list[str]:
    """At most `limit` images a split, taken from each group in turn. A larger limit keeps a smaller one's images."""
    if limit is None:
        return list(splits)
    kept = []
    for split in SPLITS:
        ranked = _ranked({image: groups[image] for image in splits if splits[image] == split}, "sample", seed)
        kept += [image for round_ in zip_longest(*ranked) for image in round_ if image][:limit]
    return kept


def _ranked(groups: Mapping[str, str], purpose: str, seed: int) -> list[list[str]]:
    members = defaultdict(list)
    for image in sorted(groups, key=lambda image: draw(image, purpose, seed)):
        members[groups[image]].append(image)
    return [members[group] for group in sorted(members)]
