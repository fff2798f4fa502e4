"""A folder of Parquet shards, read an image at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bridgelib.backbones.encoder.spec import Encoded, EncoderSpec
from bridgelib.core.errors import BridgeError
from bridgelib.core.formats import Format, replacing
from bridgelib.data.features.shard import CACHED_FOOTERS, Shard

FORMAT = Format("feature store", 1)
# pandas passes over names that start with an underscore, so it opens the folder as one table.
MANIFEST, INDEX = "_store.json", "_index.parquet"


class FeatureStore:
    def __init__(self, folder: Path) -> None:
        manifest = FORMAT.load_json(folder / MANIFEST)
        self.folder, self.spec = folder, EncoderSpec.from_fields(manifest["encoder"])
        index = pq.ParquetFile(folder / INDEX).read().to_pydict()
        self._rows = {image: row for row, image in enumerate(index["hash"])}
        self._grids = np.column_stack([index["grid_rows"], index["grid_columns"]])
        self._starts = np.cumsum([0] + [shard["rows"] for shard in manifest["shards"]])
        self._shard = lru_cache(CACHED_FOOTERS)(lambda number: Shard(folder / manifest["shards"][number]["file"]))

    @staticmethod
    def describe(
        folder: Path,
        spec: EncoderSpec,
        precision: str,
        shards: Sequence[Mapping[str, object]],
    ) -> None:
        """Finish a folder of shards, each given by its file, rows and md5."""
        columns = ["hash", "grid_rows", "grid_columns"]
        index = pa.concat_tables(pq.ParquetFile(folder / str(shard["file"])).read(columns) for shard in shards)
        with replacing(folder / INDEX) as scratch:
            pq.write_table(index.combine_chunks(), scratch)
        FORMAT.save_json(folder / MANIFEST, {"encoder": asdict(spec), "precision": precision, "shards": shards})

    def grid(self, image: str) -> tuple[int, int]:
        rows, columns = self._grids[self._row(image)].tolist()
        return rows, columns

    def __getitem__(self, image: str) -> Encoded:
        row = self._row(image)
        number = int(np.searchsorted(self._starts, row, side="right")) - 1
        return self._shard(number).image(row - int(self._starts[number]))

    def pooled(self, images: Sequence[str]) -> np.ndarray:
        """[images, width]"""
        rows = np.array([self._row(image) for image in images])
        numbers = np.searchsorted(self._starts, rows, side="right") - 1
        found = np.empty((len(rows), len(self[images[0]].pooled)), np.float32)
        for number in np.unique(numbers).tolist():
            inside = numbers == number
            found[inside] = self._shard(number).pooled()[rows[inside] - self._starts[number]]
        return found

    def _row(self, image: str) -> int:
        if image not in self._rows:
            raise BridgeError(f"{self.folder} has no features for the image with hash {image[:12]}. Extract again.")
        return self._rows[image]
