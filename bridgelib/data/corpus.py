"""The prepared corpus: what every later stage knows about the data."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from bridgelib.core.formats import Format, digest, replacing

FORMAT = Format("corpus", 1)
IMAGES_FILE, TEXTS_FILE, NOTES_FILE = "images.parquet", "texts.parquet", "notes.json"
SPLITS = ("train", "val", "test")


class ImageRow(NamedTuple):
    hash: str  # SHA-256 of the file's bytes
    file: str  # below the folder that holds all the images
    split: str


class TextRow(NamedTuple):
    hash: str
    question: str  # empty for a caption or a label
    text: str


@dataclass(frozen=True)
class Corpus:
    images: list[ImageRow]
    texts: list[TextRow]
    notes: dict[str, Any]  # demo: bool; left_out: messages; names: each label's display name

    def save(self, folder: Path) -> None:
        for name, fields, rows in (
            (IMAGES_FILE, ImageRow._fields, self.images),
            (TEXTS_FILE, TextRow._fields, self.texts),
        ):
            with replacing(folder / name) as scratch:
                pq.write_table(pa.table(dict(zip(fields, zip(*rows, strict=True), strict=True))), scratch)
        FORMAT.save_json(folder / NOTES_FILE, self.notes)

    @classmethod
    def load(cls, folder: Path) -> "Corpus":
        notes = FORMAT.load_json(folder / NOTES_FILE)
        return cls(load_images(folder), list(map(TextRow, *_columns(folder / TEXTS_FILE))), notes)

    def texts_of(self, split: str) -> list[TextRow]:
        members = {image.hash for image in self.images if image.split == split}
        return [text for text in self.texts if text.hash in members]

    def digest(self) -> str:
        """Of the images' content, their splits and their texts, whatever the files are called."""
        return digest([[(image.hash, image.split) for image in self.images], self.texts])

    @property
    def scored_split(self) -> str:
        return "test" if any(image.split == "test" for image in self.images) else "val"


def load_images(folder: Path) -> list[ImageRow]:
    """For work that must not depend on the texts."""
    return list(map(ImageRow, *_columns(folder / IMAGES_FILE)))


def _columns(path: Path) -> list[list[str]]:
    return [column.to_pylist() for column in pq.ParquetFile(path).read().columns]
