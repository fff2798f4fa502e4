"""Files that list each split's images, as Flickr8k's and Flickr30k's do."""

import re
from pathlib import Path, PureWindowsPath

from bridgelib.core.errors import BridgeError
from bridgelib.data.record import Reading, Record, open_text, split_named

_SPLIT_LIST = re.compile(r"(?:flickr_?\d+k\.)?([a-z]+?)(?:images)?\.txt", re.IGNORECASE)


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
