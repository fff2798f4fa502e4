"""Flickr8k's and Flickr30k's own files: numbered captions, and lists of each split's images."""

import re
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

from bridgelib.basics.errors import BridgeError
from bridgelib.corpus.record import Reading, Record, open_text, split_named

_NUMBERED = re.compile(r"\s*(?P<image>[^\t,;|]+?\.\w+)#\d+(?:[\t ,;|]+(?P<caption>.*))?")
_SPLIT_LIST = re.compile(r"(?:flickr_?\d+k\.)?([a-z]+?)(?:images)?\.txt", re.IGNORECASE)


def is_numbered(path: Path) -> bool:
    with open_text(path) as file:
        return bool(_NUMBERED.match(file.read(10_000).lstrip()))


def numbered_records(path: Path) -> Iterator[Record]:
    """Lines such as "1000268201.jpg#0<tab>A child in a pink dress"."""
    with open_text(path) as file:
        for number, line in enumerate(file, 1):
            if found := _NUMBERED.match(line):
                yield Record(f"{path.name}, line {number}", found["image"], (found["caption"] or "").strip())
            elif line.strip():
                raise BridgeError(f'{path.name}, line {number}: expected "image.jpg#0", a tab and a caption.')


def split_of_list(path: Path) -> str | None:
    return split_named(found[1]) if (found := _SPLIT_LIST.fullmatch(path.name)) else None


def apply_split_lists(records: list[Record], folder: Path, reading: Reading) -> list[Record]:
    """Use the split lists in `folder`. An image on none of them might be a test image, so it is left out."""
    stems = {record.image: PureWindowsPath(record.image).stem for record in records}
    splits: dict[str, str] = {}
    for path in sorted(folder.iterdir()):
        if (split := split_of_list(path)) and path not in reading.files:
            with open_text(path) as file:
                listed = {PureWindowsPath(line.strip()).stem for line in file} & set(stems.values())
            if twice := listed & splits.keys():
                raise BridgeError(
                    f"{path.name} lists {min(twice)}, which is also on the list for {splits[min(twice)]}."
                )
            splits |= dict.fromkeys(listed, split)
            reading.files.append(path)
    if not splits:
        return records
    reading.left_out += [f'"{image}" is on no split list.' for image, stem in stems.items() if stem not in splits]
    for record in records:
        record.split = splits.get(stems[record.image])
    return [record for record in records if record.split]
