"""Find the unlabelled images that a classifier may learn from. One that might be a test image is never among them."""

import os
from pathlib import Path

from bridgelib.core.errors import BridgeError
from bridgelib.core.images import is_image_name
from bridgelib.data.locate import locate
from bridgelib.data.readers import folders
from bridgelib.data.readers.cells import as_text, one_image
from bridgelib.data.readers.columns import Wanted
from bridgelib.data.readers.tables import table_rows
from bridgelib.data.record import OddRow, Reading, Record
from bridgelib.data.split_names import place_folders, split_mentioned, split_named
from bridgelib.data.splits import HELD_OUT


def read_unlabelled(path: Path, images: Path | None, reading: Reading) -> list[Record]:
    """What data.unlabelled names: a folder, or a table of images. Any labels there are passed over."""
    if reading.files.is_folder(path):
        names = filter(is_image_name, reading.files.under(path))
        records = [Record(f"{path.name}/", name, "", path=f"{path}/{name}") for name in names]
        mark_held_out(records, records, str(path))
    else:
        records = _table_records(path, reading)
        locate(records, path, images, None, reading.files)
        mark_held_out(records, records)
    if not records:
        raise BridgeError(f"data.unlabelled is {path}, which holds no images. Name a folder of images, or a table.")
    reading.layout.append(f"{path.name}: unlabelled images")
    return records


def outside_unlabelled(names: list[str], source: Path, reading: Reading) -> list[str]:
    """data.unlabelled may lie among the class folders, and is then no class. But a split's folder stays that split."""
    if reading.task != "classes" or not reading.settings.unlabelled:
        return names
    inside = os.path.relpath(os.path.expanduser(reading.settings.unlabelled), source)
    if split_mentioned(inside) in HELD_OUT or split_named(os.path.basename(inside)):
        return names
    return [name for name in names if not f"{name}/".startswith(f"{inside}/")]


def mark_held_out(unlabelled: list[Record], everything: list[Record], top: str | None = None) -> None:
    """Nothing else gives a split to an image without a label, though it may lie in test/."""
    if not any(record.path for record in unlabelled):
        return
    parents = {os.path.dirname(record.path) for record in everything if record.path}
    top = top or os.path.commonpath(parents)
    below = {own: Path(own).relative_to(top).parts for own in parents}
    places = place_folders(set(below.values()))
    for record in unlabelled:
        if record.path and (split := places[below[os.path.dirname(record.path)]].split) in HELD_OUT:
            record.split = record.split or split


def offered(record: Record) -> bool:
    """Whether an image without a label is there to be learned from. One that merely lies about may be for a test."""
    return record.split not in HELD_OUT and (record.in_table or folders.is_unlabelled(record.image))


def _table_records(path: Path, reading: Reading) -> list[Record]:
    wanted, records = Wanted({"image": reading.settings.columns.image, "split": None}), list[Record]()
    table = table_rows(path, wanted, reading)
    for where, row in table.rows:
        try:
            if isinstance(row, OddRow):
                raise row
            columns = (wanted.usual() if table.usual_columns else wanted).find(path.name, row)
            if not records and is_image_name(
                first := columns["image"][0]
            ):  # a bare list, whose first line is no header
                records.append(Record(f"{path.name}, row 1", first, ""))
            image, file = one_image([row[column] for column in columns["image"]], reading)
            split = split_named(as_text(row[columns["split"][0]])) if columns["split"] else None
            records.append(Record(where, image, "", split=split, path=file))
        except OddRow as error:
            records.append(Record(where, "", "", fault=str(error)))
    return records
