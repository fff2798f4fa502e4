"""Tables of any kind: delimited text, JSON, JSON Lines and Parquet."""

import json
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from bridgelib.core.errors import BridgeError, first_line
from bridgelib.data.readers.columns import Wanted
from bridgelib.data.readers.delimited import delimited_rows
from bridgelib.data.record import Reading, Record, given_split, open_text

Rows = Iterable[tuple[str, dict[str, Any]]]  # each row's place, and its cells by column
SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet")


def table_rows(path: Path, wanted: Wanted) -> Rows:
    match path.suffix.lower():
        case ".parquet":
            return _parquet_rows(path)
        case ".json":
            return json_rows(path, read_json(path))
        case ".jsonl" | ".ndjson":
            return _json_lines(path)
        case ".xlsx" | ".xls" | ".ods" | ".zip":
            raise BridgeError(
                f"{path.name} cannot be read as it is. Unpack it, or save it as CSV with the encoding UTF-8."
            )
    return delimited_rows(path, wanted)


def wanted_columns(reading: Reading, text: str) -> Wanted:
    roles = ("image", text, "split", *(["question"] if text == "caption" else []))
    return Wanted({role: getattr(reading.columns, role) for role in roles})


def table_records(rows: Rows, reading: Reading, text: str) -> Iterator[Record]:
    """`text` is the role of the column that describes the image: caption or label."""
    wanted = wanted_columns(reading, text)
    place = ""
    find = cache(lambda header: wanted.find(place, list(header)))
    for place, row in rows:
        cells = {role: [row[column] for column in columns] for role, columns in find(tuple(row)).items()}
        image, path = cells["image"][0], None
        if isinstance(image, bytes):
            image = {"bytes": image}
        if isinstance(image, dict):  # Hugging Face's form
            path = reading.unpack(image["bytes"]) if image.get("bytes") is not None else None
            image = image.get("path") or ("the image inside" if path else "")
        question, split = (as_text(place, next(iter(cells.get(role, ())), None)) for role in ("question", "split"))
        texts = [as_text(place, one) for cell in cells[text] for one in (cell if isinstance(cell, list) else [cell])]
        for one in list(filter(None, texts)) or [""]:
            yield Record(place, as_text(place, image), one, question, given_split(place, split), path)


def as_text(where: str, value: Any) -> str:
    if isinstance(value, dict | list | bytes):
        raise BridgeError(f"{where}: expected text, not {str(value)[:60]}.")
    return "" if value is None or value != value else str(value).strip()  # NaN is how pandas writes "empty"


def read_json(path: Path) -> Any:
    with open_text(path) as file:
        return _parsed(path.name, file.read())


def json_rows(path: Path, content: Any) -> Rows:
    if not isinstance(content, list):
        raise BridgeError(f"{path.name} is not a list of records, COCO captions or a Karpathy split.")
    return (_row(f"{path.name}, record {number}", row) for number, row in enumerate(content, 1))


def _json_lines(path: Path) -> Rows:
    with open_text(path) as file:
        for number, line in enumerate(file, 1):
            if line.strip():
                yield _row(where := f"{path.name}, line {number}", _parsed(where, line))


def _parsed(where: str, text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BridgeError(f"{where} is not valid JSON: {first_line(error)}.") from error


def _row(where: str, row: Any) -> tuple[str, dict[str, Any]]:
    if not isinstance(row, dict):
        raise BridgeError(f"{where}: expected an object with named fields, not {str(row)[:60]}.")
    return where, row


def _parquet_rows(path: Path) -> Rows:
    try:
        file = pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
        # Hugging Face stores a class as a number, and the names beside the schema.
        described = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
        names = {
            column: kind["names"]
            for column, kind in described.get("info", {}).get("features", {}).items()
            if "names" in kind
        }
        for number, row in enumerate((row for batch in file.iter_batches(64) for row in batch.to_pylist()), 1):
            labels = {
                column: known[row[column]] if row[column] in range(len(known)) else None
                for column, known in names.items()
                if column in row
            }
            yield f"{path.name}, row {number}", row | labels
    except (pa.ArrowException, OSError) as error:
        raise BridgeError(f"{path.name} cannot be read as Parquet: {first_line(error)}") from error
