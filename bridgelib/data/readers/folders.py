"""What the folders that hold the images say of their classes and splits."""

import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from bridgelib.core.errors import BridgeError
from bridgelib.data.record import Reading, Record
from bridgelib.data.split_names import Folder, Placed, place_folders, split_named

_CONTAINER = re.compile(
    r"(jpeg)?(images|imgs)[\W_]*\d*|annotations|thumbnails|(.*[\W_])?(part|batch|shard|fold|folder)[\W_]*\d+", re.I
)
_UNLABELLED = re.compile(r"unlabell?ed([\W_]?(images|data))?", re.IGNORECASE)
_STRAY = '"{}" is in {}/, which stands beside the split folders. Give that folder the name of a split, or move it away'
AS_FOLDERS = "If the folders are the classes, set data.layout=folders."


def folder_of(name: str) -> Folder:
    return tuple(name.split("/")[:-1])


def is_unlabelled(name: str) -> bool:
    return any(map(_UNLABELLED.fullmatch, folder_of(name)))


def take_splits(records: list[Record], places: list[Placed]) -> None:
    for record, place in zip(records, places, strict=True):
        record.split = place.split
        if place.stray and record.text:
            record.fault = record.fault or _STRAY.format(record.image, place.stray)


def class_folder_records(source: Path, images: list[str], reading: Reading) -> list[Record]:
    """An image that is in no class's folder gets no label."""
    places = place_folders(set(map(folder_of, images)), flat_are_classes=reading.settings.layout == "folders")
    labels = _labels(places)
    records = [Record(f"{source.name}/", name, labels[folder_of(name)], path=f"{source}/{name}") for name in images]
    for record in records if reading.settings.layout != "folders" else ():
        record.text = "" if _UNLABELLED.fullmatch(record.text) else record.text
    take_splits(records, [places[folder_of(name)] for name in images])
    return records


def as_one_class(source: Path, records: list[Record]) -> list[Record]:
    """Training needs several classes, but a bundle can be scored on one class's folder."""
    for record in records:
        names = [source.name, *folder_of(record.image)]
        record.text = next((name for name in reversed(names) if not split_named(name)), source.name)
    return records


def require_classes(source: Path, records: list[Record]) -> None:
    """Refuse folders that are more likely to hold a set's parts or versions than its classes."""
    inner = defaultdict(set)
    for label, folder in {(record.text, folder_of(record.image)) for record in records if record.text}:
        inner[label].add("".join(folder[folder.index(label) + 1 :][:1]))
    if containers := sorted(filter(_CONTAINER.fullmatch, inner)):
        raise BridgeError(
            f"{source} has no table of labels, and {containers[0]}/ does not look like a class. Name the folder that "
            f"has one folder a class, or the table. {AS_FOLDERS}"
        )
    shared = set.intersection(*inner.values()) if len(inner) > 1 else set()
    if len(shared) > 1 and not any(record.split for record in records) and not any("" in own for own in inner.values()):
        raise BridgeError(
            f"In {source}, {' and '.join(sorted(inner)[:2])} both hold {' and '.join(sorted(shared)[:2])}, so either "
            f"level could be the classes. If the inner one is, name one of the outer folders. {AS_FOLDERS}"
        )


def _labels(places: dict[Folder, Placed]) -> dict[Folder, str]:
    """The classes are the first level at which a split's folders differ: seg_train/seg_train/ is only a wrapper."""
    groups: dict[Folder, dict[Folder, Folder]] = defaultdict(dict)
    for folder, place in places.items():
        groups[place.above][folder] = place.below
    if all(place.split and not place.below for place in places.values()):  # as in cat/train/ and cat/test/
        groups = {(): {folder: folder[:-1] for folder in places}}
    labels: dict[Folder, str] = {}
    for members in groups.values():
        depth = _first_difference(members.values())
        labels |= {folder: "".join(parts[depth : depth + 1]) for folder, parts in members.items()}
    # A split with a single folder has a class only if another split knows it: val/images/ has none.
    known = set(labels.values())
    return {
        folder: label or next((part for part in places[folder].below if part in known), "")
        for folder, label in labels.items()
    }


def _first_difference(folders: Collection[Folder]) -> int:
    depth = 0
    while len({parts[depth] for parts in folders if len(parts) > depth}) == 1:
        depth += 1
    return depth
