"""A folder of Parquet shards, read an image at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bridgelib.backbones.encoder.spec import Encoded, EncoderSpec
from bridgelib.core.errors import BridgeError, first_line
from bridgelib.core.formats import RESTORE, DamagedFile, Format, file_digest, replacing
from bridgelib.data.features.shard import CACHED_FOOTERS, Shard

FORMAT = Format("feature store", 2)
# pandas passes over names that start with an underscore, so it opens the folder as one table.
MANIFEST, INDEX = "_store.json", "_index.parquet"
_INDEXED = ["hash", "grid_rows", "grid_columns"]


class FeatureStore:
    def __init__(self, folder: Path) -> None:
        manifest = FORMAT.load_json(folder / MANIFEST)
        self.folder, self.spec = folder, EncoderSpec.from_fields(manifest["encoder"])
        self.shards: list[dict[str, Any]] = manifest["shards"]
        try:
            self._index = pq.ParquetFile(folder / INDEX).read(_INDEXED)
            self._rows = {image: row for row, image in enumerate(self._index["hash"].to_pylist())}
        except (OSError, ValueError, KeyError) as error:
            raise DamagedFile(f"{folder / INDEX} is damaged: {first_line(error)} {RESTORE}") from error
        self._grids = np.column_stack([self._index["grid_rows"], self._index["grid_columns"]])
        self._starts = np.cumsum([0] + [shard["rows"] for shard in self.shards])
        checked = cache(self._checked_path)
        self._shard = lru_cache(CACHED_FOOTERS)(lambda number: Shard(checked(number)))

    @staticmethod
    def describe(
        folder: Path,
        spec: EncoderSpec,
        precision: str,
        shards: Sequence[Mapping[str, object]],
    ) -> None:
        """Finish a folder of shards, each given by its file, rows and md5."""
        index = pa.concat_tables(pq.ParquetFile(folder / str(shard["file"])).read(_INDEXED) for shard in shards)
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

    def _checked_path(self, number: int) -> Path:
        """A shard is held to the manifest and to the index, once, when it is first read."""
        shard = self.shards[number]
        path: Path = self.folder / shard["file"]
        if not path.is_file() or file_digest(path, "md5") != shard["md5"]:
            raise DamagedFile(f"{path} is missing or damaged: it does not match its digest. {RESTORE}")
        if not pq.ParquetFile(path).read(_INDEXED).equals(self._index.slice(self._starts[number], shard["rows"])):
            raise DamagedFile(f"{self.folder / INDEX} is damaged: it does not match {path.name}. {RESTORE}")
        return path

    def _row(self, image: str) -> int:
        if image not in self._rows:
            raise BridgeError(f"{self.folder} has no features for the image with hash {image[:12]}. Extract again.")
        return self._rows[image]
