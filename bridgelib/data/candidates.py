"""Among a folder's files, find the tables that describe its images, and read them as one set."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from bridgelib.core.errors import BridgeError
from bridgelib.data.locate import locate
from bridgelib.data.readers import cub, folders, tables
from bridgelib.data.readers.columns import MissingColumn, Wanted
from bridgelib.data.readers.delimited import HEADERLESS_ROW
from bridgelib.data.readers.rows import table_records
from bridgelib.data.record import Reading, Record
from bridgelib.data.split_names import place_folders, split_mentioned, split_named

_CAPTION_FILE = re.compile(r"caption|metadata|token", re.IGNORECASE)
_NO_DATA = re.compile(r"submission|^~\$", re.IGNORECASE)  # Kaggle's example of an answer, and Excel's lock file
_BOX = re.compile(r"-?[\d.]+([\s,]+-?[\d.]+){3,}\s*")


@dataclass
class Tables:
    """Those of one folder, by their paths below it."""

    read: dict[str, list[Record]] = field(default_factory=dict)
    refused: dict[str, MissingColumn] = field(default_factory=dict)  # why each other file is no table of images


def read_table(path: Path, images: Path | None, top: Path | None, reading: Reading) -> list[Record]:
    name = str(path.relative_to(top)) if top else path.name
    records = table_records(name, tables.table_rows(path, Wanted.of(reading), reading), reading)
    locate(records, path, images, top, reading.files)
    return records


def candidates(source: Path, names: list[str], reading: Reading) -> list[str]:
    """The files that may describe the images. Beside shards, or files named for captions, the rest is passed over."""
    if lists := [name for name in names if name.endswith(cub.IMAGES) and cub.is_cub(source / name, reading)]:
        return lists
    found = [
        name
        for name in names
        if not _NO_DATA.search(os.path.basename(name))
        and (name.lower().endswith(tables.SUFFIXES) or is_text_table(source / name, reading))
    ]
    if any(name.lower().endswith("questions.json") for name in found):  # VQA's answers are read with their questions.
        found = [name for name in found if not name.lower().endswith("annotations.json")]
    named = [name for name in found if reading.task == "captions" and _CAPTION_FILE.search(os.path.basename(name))]
    if splits := set(map(split_mentioned, named)) - {None}:  # val.csv goes with train_captions.csv.
        named += [name for name in found if split_named(Path(name).stem) not in {None, *splits}]
    shards = ([name for name in found if name.lower().endswith(kind)] for kind in (tables.TAR_SUFFIXES, ".parquet"))
    return named or next(filter(None, shards), found)


def is_text_table(path: Path, reading: Reading) -> bool:
    """Whether a text file is named for captions, or starts with rows of an image and its text or label."""
    if path.suffix.lower() not in (".txt", ".token", ".lst") or not reading.files.is_file(path):
        return False
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        rows = [HEADERLESS_ROW.match(line) for line in file.read(4096).splitlines() if line.strip()]
    described = [row for row in rows if row and row[3].strip(" ,;\t") and not _BOX.fullmatch(row[3])]
    return 2 * len(described) > len(rows) or (reading.task == "captions" and bool(_CAPTION_FILE.search(path.name)))


def read_tables(source: Path, names: list[str], images: Path | None, reading: Reading) -> Tables:
    found, reading.guessing = Tables(), True
    for name in sorted(names, key=lambda name: split_mentioned(name) != "train"):
        try:
            found.read[name] = read_table(source / name, images, source, reading)
        except MissingColumn as error:
            found.refused[name] = error
    reading.guessing, found.read = False, dict(sorted(found.read.items()))
    splits = set(map(split_mentioned, found.read))
    if "train" in splits and len(splits - {None}) > 1:  # Beside a table for each split, all.csv adds nothing.
        for name in [name for name in found.read if "/" not in name and not split_mentioned(name)]:
            del found.read[name]
            reading.left_out.append(f"{name} is not used: each split has a table of its own.")
    for name, missing in found.refused.items() if found.read else ():
        # A test table often has no answers. Any other split that went missing would change the result unseen.
        if splits != {None} and split_mentioned(name) in {"train", "val"} - splits:
            raise missing
        reading.left_out.append(f"{name} is not used: it has no column for the {missing.role}.")
    return found


def joined(source: Path, read: dict[str, list[Record]]) -> list[Record]:
    """Several files are one set only as shards, as one file a folder, or as one file a split."""
    splits = [split_mentioned(name) for name in read]
    parts = len({os.path.basename(name) for name in read}) == 1 or all(
        re.search(r"\d-of-\d", name) or name.lower().endswith((".parquet", *tables.TAR_SUFFIXES)) for name in read
    )
    if not parts and (None in splits or len(set(splits)) < len(splits)):
        raise BridgeError(f"{source} holds several candidates: {', '.join(list(read)[:6])}. Name the file to use.")
    places = place_folders(set(map(folders.folder_of, read)))
    for (name, records), split in zip(read.items(), splits, strict=True):
        if not any(record.split for record in records):
            place = places[folders.folder_of(name)]
            place = place._replace(split=split, stray="") if split and not place.split else place
            folders.take_splits(records, [place] * len(records))
    return [record for records in read.values() for record in records]
