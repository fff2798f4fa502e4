"""One Parquet file of features, a row an image."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bridgelib.backbones.encoder.spec import Encoded

CACHED_FOOTERS = 256  # An open Shard holds its file's footer, a few hundred kilobytes.
# Raw bytes read several times faster than a list of floats, and cannot overflow a list column's offsets.
SCHEMA = pa.schema(
    {
        "hash": pa.string(),
        "grid_rows": pa.int32(),
        "grid_columns": pa.int32(),
        "pooled": pa.list_(pa.float32()),
        "patches": pa.binary(),
    }
)


def shard_bytes(images: Mapping[str, Encoded], *, patches: bool) -> memoryview:
    """Patches get a row group an image, so that one image is read without its neighbours."""
    features = images.values()
    columns = [
        list(images),
        [image.patches.shape[0] for image in features],
        [image.patches.shape[1] for image in features],
        [image.pooled for image in features],
        [image.patches.astype("<f2", copy=False).tobytes() if patches else None for image in features],
    ]
    sink = pa.BufferOutputStream()
    pq.write_table(
        pa.table(columns, schema=SCHEMA),
        sink,
        row_group_size=1 if patches else None,
        compression="none",
        use_dictionary=False,
        write_statistics=False,
    )
    return memoryview(sink.getvalue())


class Shard:
    def __init__(self, path: Path) -> None:
        self._path, self._metadata = path, pq.read_metadata(path)

    def _open(self) -> pq.ParquetFile:
        # Opened for each read: a large store has more shards than a process may hold open.
        return pq.ParquetFile(self._path, metadata=self._metadata, pre_buffer=False)

    def hashes(self) -> list[str]:
        return list(self._open().read(["hash"], use_threads=False)["hash"].to_pylist())

    def pooled(self) -> np.ndarray:
        """[images, width]"""
        column = self._open().read(["pooled"], use_threads=False)["pooled"].combine_chunks()
        return column.flatten().to_numpy().reshape(len(column), -1)

    def image(self, row: int) -> Encoded:
        """Where the store holds no patches, they have width 0."""
        group, offset = divmod(row, self._metadata.row_group(0).num_rows)
        _, rows, columns, pooled, patches = (
            column[offset] for column in self._open().read_row_group(group, use_threads=False).columns
        )
        values = np.frombuffer(patches.as_buffer() if patches.is_valid else b"", "<f2")
        return Encoded(values.reshape(rows.as_py(), columns.as_py(), -1), pooled.values.to_numpy())
