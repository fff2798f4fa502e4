"""Parquet tables, Hugging Face's among them."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bridgelib.core.errors import BridgeError, first_line
from bridgelib.data.readers.columns import Wanted
from bridgelib.data.record import OddRow, Reading, Row

_ROWS_AT_ONCE = 64  # Rows may hold images.


def parquet_rows(path: Path, wanted: Wanted, reading: Reading) -> Iterator[Row]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(reading.files.use(path).open("rb"), buffer_size=1 << 20, pre_buffer=False)
        # Hugging Face stores a class as a number, and the names beside the schema.
        described = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
        features = described.get("info", {}).get("features", {})
        names = {column: kind["names"] for column, kind in features.items() if "names" in kind}
        for number, row in enumerate((row for batch in file.iter_batches(_ROWS_AT_ONCE) for row in _rows(batch)), 1):
            if isinstance(row, dict):
                for column in names.keys() & row.keys():
                    row[column] = names[column][row[column]] if row[column] in range(len(names[column])) else None
            yield f"{path.name}, row {number}", row
        file.close(force=True)
    except (pa.ArrowException, OSError) as error:
        raise BridgeError(f"{path.name} cannot be read as Parquet: {first_line(error)}") from error


def _rows(batch: Any) -> list[dict[str, Any] | OddRow]:
    try:
        return list(batch.to_pylist())
    except UnicodeDecodeError:
        if len(batch) == 1:
            return [OddRow("it holds text that is not UTF-8")]
        return [row for start in range(len(batch)) for row in _rows(batch.slice(start, 1))]
