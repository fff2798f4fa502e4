"""Choose the reader for a file or folder."""

from collections.abc import Callable
from pathlib import Path

from bridgelib.core.errors import BridgeError
from bridgelib.core.folders import files_under
from bridgelib.core.images import SUFFIXES
from bridgelib.data.locate import locate
from bridgelib.data.readers import annotations, pairs, split_lists, tables
from bridgelib.data.record import Reading, Record, split_in_path, split_named

_CAPTION_FILE_WORDS = ("caption", "metadata", "token")


def read_captions(source: Path, images: Path | None, reading: Reading) -> list[Record]:
    def read(path: Path) -> list[Record]:
        if path.name.lower().endswith(pairs.TAR_SUFFIXES):
            return list(pairs.tar_records(path, reading))
        if path.suffix.lower() == ".json":
            return annotations.json_records(path, reading)
        return annotations.row_records(tables.table_rows(path, tables.wanted_columns(reading, "caption")), reading)

    if not source.is_dir():
        return _read_file(source, images, reading, read)
    files = files_under(source)
    if pairs.has_sidecars(files):
        return _without_lone_split(list(pairs.sidecar_records(source, files)))
    named = [
        path
        for path in files
        if path.suffix.lower() in (*tables.SUFFIXES, ".txt", ".token")
        and any(word in path.name.lower() for word in _CAPTION_FILE_WORDS)
    ]
    if found := named or _tables_among(files):
        return _read_files(source, found, images, reading, read)
    raise BridgeError(f"{source} holds no caption file, and no images with .txt files beside them.")


def read_classes(source: Path, images: Path | None, reading: Reading) -> list[Record]:
    def read(path: Path) -> list[Record]:
        return list(
            tables.table_records(tables.table_rows(path, tables.wanted_columns(reading, "label")), reading, "label")
        )

    if not source.is_dir():
        return _read_file(source, images, reading, read)
    files = files_under(source)
    records = [_in_class_folder(source, path) for path in files if path.suffix.lower() in SUFFIXES]
    if len({record.text for record in records} - {""}) < 2 and (found := _tables_among(files)):
        return _read_files(source, found, images, reading, read)
    return _without_lone_split(records)


def _in_class_folder(source: Path, path: Path) -> Record:
    name = path.relative_to(source)
    folders = name.parts[:-1]
    # A folder named "train" that holds images, not folders, is a class: the vehicle.
    split = split_named(folders[0]) if len(folders) > 1 else None
    label = folders[bool(split)] if folders else ""
    return Record(f"{source.name}/", str(name), label, split=split, path=path)


def _tables_among(files: list[Path]) -> list[Path]:
    """Shards, if there are any: the other files are then their descriptions."""
    kinds = (pairs.TAR_SUFFIXES, (".parquet",), tables.SUFFIXES)
    return next(filter(None, ([path for path in files if path.name.lower().endswith(kind)] for kind in kinds)), [])


def _read_files(
    source: Path, files: list[Path], images: Path | None, reading: Reading, read: Callable[[Path], list[Record]]
) -> list[Record]:
    """Several files are one set only as shards, as metadata files, or as one file a split."""
    splits = [split_in_path(path.relative_to(source)) for path in files]
    parts = all(
        path.name.lower().endswith((".parquet", *pairs.TAR_SUFFIXES)) or path.stem.lower() == "metadata"
        for path in files
    )
    if len(files) > 1 and not parts and (None in splits or len(set(splits)) < len(splits)):
        names = ", ".join(str(path.relative_to(source)) for path in files[:6])
        raise BridgeError(f"{source} holds several candidates: {names}. Name the file to use.")
    records = []
    for path, split in zip(files, splits, strict=True):
        for record in _read_file(path, images, reading, read):
            record.split = record.split or (split if len(set(splits)) > 1 else None)
            records.append(record)
    return records


def _read_file(path: Path, images: Path | None, reading: Reading, read: Callable[[Path], list[Record]]) -> list[Record]:
    reading.files.append(path)
    records = read(path)
    locate(records, path, images)
    if any(record.split for record in records):
        return records
    if path.stem.lower() == "metadata":  # Hugging Face's imagefolder: the images' folders are their splits.
        for record in records:
            record.split = split_named(record.image.replace("\\", "/").partition("/")[0])
        return _without_lone_split(records)
    return split_lists.apply_split_lists(records, path.parent, reading)


def _without_lone_split(records: list[Record]) -> list[Record]:
    """A folder's name is no split if everything is in that folder."""
    if len({record.split for record in records}) == 1:
        for record in records:
            record.split = None
    return records
