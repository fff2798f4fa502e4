"""Choose the reader for a file."""

from collections.abc import Callable, Iterable
from pathlib import Path

from bridgelib.core.errors import BridgeError
from bridgelib.core.images import is_image_name
from bridgelib.data.readers.columns import Wanted
from bridgelib.data.readers.cub import cub_rows, is_cub
from bridgelib.data.readers.delimited import delimited_rows, spreadsheet_rows
from bridgelib.data.readers.json_files import json_lines, json_rows
from bridgelib.data.readers.parquet import parquet_rows
from bridgelib.data.readers.tars import tar_rows
from bridgelib.data.record import Reading, Row, Table

TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz")
# By the ends of files' names: what a summary calls such a file, and its reader.
READERS: dict[tuple[str, ...], tuple[str, Callable[[Path, Wanted, Reading], Iterable[Row]]]] = {
    (".csv", ".tsv"): ("a table", delimited_rows),
    (".xlsx", ".xlsm", ".xls", ".ods"): ("a spreadsheet", spreadsheet_rows),
    (".jsonl", ".ndjson"): ("JSON Lines", json_lines),
    (".parquet",): ("Parquet", parquet_rows),
    TAR_SUFFIXES: ("WebDataset", tar_rows),
}
SUFFIXES = (".json", *(suffix for suffixes in READERS for suffix in suffixes))


def table_rows(path: Path, wanted: Wanted, reading: Reading) -> Table:
    """A file of no known kind is taken for delimited text."""
    name = path.name.lower()
    for suffixes, (kind, reader) in READERS.items():
        if name.endswith(suffixes):
            return Table(kind, reader(path, wanted, reading))
    if name.endswith(".json"):
        return json_rows(path, wanted, reading)
    if is_cub(path, reading):
        return Table("CUB's lists", cub_rows(path.parent, reading), usual_columns=True)
    if name.endswith((".zip", ".gz", ".7z", ".rar")):
        raise BridgeError(f"{path.name} cannot be read as it is. Unpack it.")
    if is_image_name(name):
        raise BridgeError(f"{path.name} is an image. Name the table or the folder that describes the images.")
    return Table("a table", delimited_rows(path, wanted, reading))
