"""The names by which people mark a split: in a cell, in a file's name, and among folders."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import NamedTuple

from bridgelib.data.record import OddRow, Reading

type Folder = tuple[str, ...]  # a path's parts

_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "restval", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}
_FILLERS = "set|sets|split|data|dataset|images?|imgs?|labels?|list|files|folder|dir"
_SPLIT_WORD = re.compile(rf"({'|'.join(_SPLIT_WORDS)})(?:{_FILLERS})?")
# Among other folders of images, one of these alone is a class: the vehicle, or the opposite of "expired".
_ORDINARY_WORDS = ("train", "training", "valid", "dev")


class Placed(NamedTuple):
    """A folder of images, among the split folders."""

    split: str | None
    above: Folder  # its parts down to the split's own folder
    below: Folder
    stray: str = ""  # its folder beside the training one, if that has no split's name


@lru_cache(4096)
def _parsed(name: str) -> tuple[str | None, Folder]:
    """The split that a name mentions, and its other words: "seg_train" gives train and ("seg",)."""
    splits, others = set(), []
    for word in re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()):
        if found := _SPLIT_WORD.fullmatch(word):
            splits.add(_SPLIT_WORDS[found[1]])
        elif not re.fullmatch(_FILLERS, word):
            others.append(word)
    if splits == {"train", "val"}:
        splits = {"train"}
    return splits.pop() if len(splits) == 1 else None, tuple(others)


def split_named(name: str) -> str | None:
    """Of a name that says nothing else, such as "Valid", "training_set" or "test2017"."""
    split, others = _parsed(name)
    return None if others else split


def split_mentioned(path: str) -> str | None:
    """From names such as train/metadata.jsonl, captions_val2017.json and test-00000-of-00002.parquet."""
    return next(filter(None, (_parsed(part)[0] for part in path.split("/"))), None)


def given_split(name: str, reading: Reading) -> str | None:
    if name and not split_named(name) and not reading.all_test:
        raise OddRow(f'the split is "{name}"; expected train, val or test')
    return split_named(name)


def place_folders(folders: Collection[Folder], *, flat_are_classes: bool = False) -> dict[Folder, Placed]:
    """A folder's split is that of the first split folder on its path."""
    children: dict[Folder, set[str]] = defaultdict(set)
    for folder in folders:
        for depth, name in enumerate(folder):
            children[folder[:depth]].add(name)
    splits = {}
    for parent, names in children.items():
        flat = {name for name in names if (*parent, name) not in children}
        splits[parent] = _split_folders(names - flat if flat_are_classes else names, flat)

    def placed(folder: Folder) -> Placed:
        for depth, name in enumerate(folder):
            if split := splits[folder[:depth]].get(name):
                return Placed(split, folder[: depth + 1], folder[depth + 1 :])
        for depth, name in enumerate(folder):
            if "train" in splits[folder[:depth]].values():
                return Placed(None, folder[: depth + 1], folder[depth + 1 :], stray=name)
        return Placed(None, (), folder)

    return {folder: placed(folder) for folder in folders}


def _split_folders(siblings: Collection[str], flat: Iterable[str]) -> dict[str, str]:
    """ "cars_train" beside "cars_test" is a split, and "steam_train" beside "test_tube" is not."""
    mentioned = {name: split for name in siblings if (split := _parsed(name)[0])}
    alike = defaultdict(set)
    for name, split in mentioned.items():
        alike[_parsed(name)[1]].add(split)
    found = {name: split for name, split in mentioned.items() if split_named(name) or len(alike[_parsed(name)[1]]) > 1}
    if len(found) == 1 < len(siblings) and (name := min(found)) in flat and name.lower() in _ORDINARY_WORDS:
        return {}
    return mentioned if "train" in found.values() else found
