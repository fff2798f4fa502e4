"""Tell what a file or folder holds, and read it."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bridgelib.core.errors import BridgeError
from bridgelib.core.images import is_image_name
from bridgelib.data.candidates import Tables, candidates, is_text_table, joined, read_table, read_tables
from bridgelib.data.readers import folders, sidecars, split_lists, tables
from bridgelib.data.readers.rows import UnknownColumn
from bridgelib.data.record import Reading, Record
from bridgelib.data.split_names import Folder, place_folders
from bridgelib.data.unlabelled import outside_unlabelled

_LISTS_FOLDER = re.compile(r"splits?|lists?|imagesets|meta", re.IGNORECASE)
_NO_LABELS = re.compile(r"width|height|size|format|mode$|licen[cs]e|source|author|date|split|fold|set$", re.IGNORECASE)


def read_file(path: Path, images: Path | None, reading: Reading) -> list[Record]:
    records = read_table(path, images, None, reading)
    # Beside train.txt, val.txt is its twin and no list of its images.
    if split_lists.split_of_list(path.name) and is_text_table(path, reading):
        return _with_splits(records, [], None, reading)
    inner = [path.with_name(name) for name in reading.files.listing(path.parent) if _LISTS_FOLDER.fullmatch(name)]
    beside = [folder / name for folder in (path.parent, *inner) for name in reading.files.listing(folder)]
    return _with_splits(records, [one for one in beside if one != path and not _is_table(one.name)], None, reading)


def read_folder(source: Path, images: Path | None, reading: Reading) -> list[Record]:
    names = outside_unlabelled(reading.files.under(source), source, reading)
    pictures, texts = [name for name in names if is_image_name(name)], sidecars.sidecars_of(names)
    attached = {*pictures, *texts.values(), *(f"{os.path.splitext(name)[0]}.json" for name in pictures)}
    others = [name for name in names if name not in attached]
    possible = [] if reading.settings.layout == "folders" else candidates(source, others, reading)

    if reading.task == "classes":
        records, found = _read_classes(source, pictures, possible, images, reading)
    elif texts and (2 * len(texts) >= len(pictures) or not possible):
        records, found = sidecars.sidecar_records(source, pictures, texts, reading), Tables()
        places = place_folders(set(map(folders.folder_of, pictures)))
        folders.take_splits(records, [places[folders.folder_of(record.image)] for record in records])
        _drop_lone_split(source, records, reading, refused=("val", "test"))
    elif (found := read_tables(source, possible, images, reading)).read:
        records = _from_tables(source, found, [], reading)
    else:
        nothing = BridgeError(f"{source} holds no caption file, and no images with .txt files beside them.")
        raise next(iter(found.refused.values()), nothing)
    # Beside a table that was read, test.csv has a competition's other images, under ids that may be the same.
    lists = [source / name for name in others if name not in found.read and not (found.read and _is_table(name))]
    return _with_splits(records, lists, source, reading)


def _is_table(name: str) -> bool:
    return name.lower().endswith(tables.SUFFIXES)


def _read_classes(
    source: Path, pictures: list[str], possible: list[str], images: Path | None, reading: Reading
) -> tuple[list[Record], Tables]:
    """A table of the images comes before their folders."""
    by_folder = folders.class_folder_records(source, pictures, reading)
    has_classes = len({record.text for record in by_folder} - {""}) > 1
    if has_classes:  # An archive is then the download that they were unpacked from.
        possible = [name for name in possible if not name.lower().endswith(tables.TAR_SUFFIXES)]
    try:
        if (found := read_tables(source, possible, images, reading)).read:
            return _from_tables(source, found, by_folder, reading), found
        for error in found.refused.values():
            if not has_classes or reading.settings.columns.label:
                raise error
            if isinstance(error, UnknownColumn) and (column := _likely_label(error.rows, by_folder)):
                raise BridgeError(f'{error} The label may be in "{column}".')
    except BridgeError as error:
        raise BridgeError(f"{error} {folders.AS_FOLDERS}") if has_classes else error from None

    if pictures and not any(record.text for record in by_folder):
        if reading.all_test:
            return folders.as_one_class(source, by_folder), found
        raise BridgeError(
            f"The images in {source} have no labels. It needs at least 2 classes: a folder a class, or a table of "
            "image and label." + f" {folders.AS_FOLDERS}" * any(record.split for record in by_folder)
        )
    if reading.settings.layout != "folders":
        folders.require_classes(source, by_folder)
    reading.layout.append(f"{source.name}/: a folder a class")
    records: list[Record] = []
    has_train = any(record.split == "train" for record in by_folder)
    for record in by_folder:
        meant_so = (has_train and not record.split) or folders.is_unlabelled(record.image)
        (reading.unlabelled if meant_so and not record.text else records).append(record)
    _drop_lone_split(source, records, reading, refused=("val", "test"))
    return records, found


def _from_tables(source: Path, found: Tables, by_folder: list[Record], reading: Reading) -> list[Record]:
    in_cells = any(record.split for records in found.read.values() for record in records)
    records = joined(source, found.read)
    if by_folder:
        records += _beside_table(records, by_folder, reading)
    if not in_cells:
        _drop_lone_split(source, records, reading, refused=("test",))
    return records


def _beside_table(records: list[Record], by_folder: list[Record], reading: Reading) -> list[Record]:
    """The images that no table names and that keep their folder's class, because it is one of the table's."""
    placed = {record.path: record for record in by_folder}
    both = [(record, placed[record.path]) for record in records if record.path in placed and record.text]
    pairs = [(record.text, other.text) for record, other in both if other.text]
    if len(names := dict(pairs)) > 1 and _one_to_one(*zip(*pairs, strict=True)) and all(map(str.isdigit, names)):
        for record in records:  # The table only numbers the folders, and their names say more.
            record.text = names.get(record.text, record.text)
    labels, named = {record.text for record in records} - {""}, {record.path for record in records}
    for record, other in both:
        if other.text in labels and other.text != record.text:
            raise BridgeError(
                f'{record.where} labels "{record.image}" {record.text}, and it is in the folder {other.text}/. '
                "If the table is right, set data.classes to it."
            )
    # Where the tables say what trains, an image in none of them might be a test image.
    closed = any(record.split == "train" for record in records)
    kept: list[Record] = []
    unused: list[Record] = []
    for record in (record for record in by_folder if record.path not in named):
        own = kept if record.text in labels and (record.split or not closed) else unused
        (own if record.text else reading.unlabelled).append(record)
    if unused:
        reading.left_out.append(f'{len(unused)} images, such as "{unused[0].image}", are in no table.')
    for record, other in both if any(record.split for record in kept) else ():
        record.split = record.split or other.split
    return kept


def _likely_label(rows: list[dict[str, Any]], by_folder: list[Record]) -> str | None:
    """In a table of these images, a column with a few values, unless some column says what the folders say."""

    def stem(name: str) -> str:
        return os.path.splitext(os.path.basename(name))[0]

    classes_of = {stem(record.image): record.text for record in by_folder}
    columns = {name: [str(row.get(name, "")).strip() for row in rows] for name in rows[0]}
    few = {name: cells for name, cells in columns.items() if 1 < len(set(cells)) <= len(rows) / 2}
    for name in [name for name in columns if name not in few]:
        classes = [classes_of.get(stem(cell)) for cell in columns[name]]
        if 2 * classes.count(None) < len(rows):
            if any(_one_to_one(cells, classes) for cells in few.values()):
                return None
            return next((column for column in few if not _NO_LABELS.search(column)), None)
    return None


def _one_to_one(first: Sequence[Any], second: Sequence[Any]) -> bool:
    return len(set(zip(first, second, strict=True))) == len(set(first)) == len(set(second))


def _with_splits(records: list[Record], lists: list[Path], source: Path | None, reading: Reading) -> list[Record]:
    """Where no split is given yet: those of any split lists, else those of the folders that hold a table's images."""

    def given() -> bool:
        return any(record.split and record.text for record in records)

    if reading.all_test:
        return records
    if not given():
        records = split_lists.apply_split_lists(records, lists, reading)
    if given() or reading.settings.layout == "folders":
        return records
    found = [record for record in records if record.path and record.text and reading.has(record.path)]
    held = _folders_of(found, source, reading)
    places = place_folders(set(held))
    splits = {place.split for place in places.values()}
    if source and splits == {"test"}:
        raise _only_held_out(source, "test")
    if len(splits - {None}) > 1 and all(place.split or place.stray for place in places.values()):
        folders.take_splits(found, [places[folder] for folder in held])
    return records


def _folders_of(records: list[Record], source: Path | None, reading: Reading) -> list[Folder]:
    """Each image's folder: below the one that they all share, or in the archive that it came from."""
    parents = [os.path.dirname(str(record.path)) for record in records]
    on_disk = set(parents) - {str(reading.unpacked)}
    top = os.path.commonpath([*on_disk, *([source] if source else [])]) if on_disk else ""
    below = {parent: Path(parent).relative_to(top).parts for parent in on_disk}
    return [
        below[own] if own in below else folders.folder_of(one.image) for one, own in zip(records, parents, strict=True)
    ]


def _drop_lone_split(source: Path, records: list[Record], reading: Reading, refused: tuple[str, ...]) -> None:
    """A name is no split if everything is under it. But what is held out is not trained on unasked."""
    splits = {record.split for record in records if record.text}
    if len(splits) == 1 and (split := splits.pop()) and not reading.all_test:
        if split in refused:
            raise _only_held_out(source, split)
        for record in records:
            record.split = None if record.split == split else record.split


def _only_held_out(source: Path, split: str) -> BridgeError:
    return BridgeError(
        f"{source} has only a {split} split, so there is nothing to train on. Add the training split. To divide the "
        f"{split} images instead, name their own folder or table."
    )
