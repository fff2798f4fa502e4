"""Files that list each split's images, as Flickr8k's and Food-101's do."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from bridgelib.core.errors import BridgeError
from bridgelib.core.images import is_image_name
from bridgelib.data.locate import Index, match
from bridgelib.data.readers.delimited import HEADERLESS_ROW
from bridgelib.data.record import Reading, Record
from bridgelib.data.split_names import split_mentioned, split_named

SUFFIXES = (".txt", ".lst", ".csv", ".tsv")


def split_of_list(name: str) -> str | None:
    return split_mentioned(os.path.basename(name)) if name.lower().endswith(SUFFIXES) else None


def apply_split_lists(records: list[Record], candidates: Iterable[Path], reading: Reading) -> list[Record]:
    """Beside a list for train, an image on no list might be a test image, so it is left out."""
    if not (lists := [path for path in candidates if split_of_list(path.name)]):
        return records
    known = {record.path for record in records if record.path}
    index, listed = Index(sorted(known)), {}
    for path in lists:
        if images := _listed(path, index, known, reading):
            listed[path] = images
    # A list of both adds nothing to the two that it joins.
    if {"train", "val"} <= {split_of_list(path.name) for path in listed if not _is_train_and_val(path)}:
        listed = {path: images for path, images in listed.items() if not _is_train_and_val(path)}
    if not listed:
        return records

    places: dict[str | None, Path] = {}
    for path, images in listed.items():
        for image in images:
            if split_of_list((other := places.setdefault(image, path)).name) != split_of_list(path.name):
                name = os.path.basename(min(images & listed[other]))
                raise BridgeError(
                    f"{path.name} lists {name}, which {other.name} lists too. Keep one list for each split."
                )
    reading.layout.append(f"splits from {', '.join(path.name for path in listed)}")
    splits = {path: split_of_list(path.name) for path in listed}
    unlisted: dict[str, None] = {}  # a set that keeps its order
    for record in records:
        if record.path in places:
            record.split = splits[places[record.path]]
        elif "train" in splits.values() and record.path and record.text:
            unlisted[record.image] = None
    reading.left_out += [f'"{image}" is on no split list.' for image in unlisted]
    return [record for record in records if record.split or record.image not in unlisted]


def _listed(path: Path, index: Index, known: set[str], reading: Reading) -> set[str]:
    # In a file such as y_train.txt, bare numbers are no images' names.
    entries = [entry for entry in _entries(path, reading) if split_named(path.stem) or not entry.image.isdigit()]
    match(entries, index, path, path.parent, reading.files, anywhere=True)
    if not known & {entry.path for entry in entries}:  # The images may have been converted since it was written.
        for entry in entries:
            entry.image = os.path.splitext(entry.image)[0] if is_image_name(entry.image) else entry.image
        match(entries, index, path, path.parent, reading.files, anywhere=True)
    if unclear := next((entry for entry in entries if entry.fault), None):
        raise BridgeError(f"{unclear.where}: {unclear.fault}. Write each image with its folder.")
    images = known & {str(entry.path) for entry in entries}
    if entries and not images and split_named(path.stem):
        reading.left_out.append(f"{path.name} is not used: it names none of the images.")
    return images


def _is_train_and_val(path: Path) -> bool:
    return bool(re.search(r"train.?val", path.name, re.IGNORECASE))


def _entries(path: Path, reading: Reading) -> list[Record]:
    """A line names an image, and may go on with its class's number. A file with other text is a table, and no list."""
    entries = []
    with reading.open(path) as file:
        for number, line in enumerate(file, 1):
            row = HEADERLESS_ROW.match(line.strip())
            if row and not re.fullmatch(r"[-\d\s,;]*", row[3]):
                return []
            if name := (row[1] if row else re.sub(r"([\t,;].*|( +\d+){2,})$", "", line.strip())).strip('"'):
                entries.append(Record(f"{path.name}, line {number}", name, ""))
    return entries
