"""The prepared corpus: what every later stage knows about the data."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

from bridgelib.core.formats import Format, digest, replacing

FORMAT = Format("corpus", 2, migrations={1: lambda notes: notes | {"copies": None}})
IMAGES_FILE, TEXTS_FILE, NOTES_FILE = "images.parquet", "texts.parquet", "notes.json"
DIGEST_FILE = "digest.json"  # Work that reads no file's name and no message depends on this alone.
SPLITS = ("train", "val", "test")
UNLABELLED = "unlabelled"  # in place of a split, for an image that a classifier learns from without a label
_TEXT_COLUMNS = ("hash", "question", "text")


class ImageRow(NamedTuple):
    hash: str  # SHA-256 of the file's bytes
    file: str  # below the folder that holds all the images; of an unlabelled one, its name alone
    split: str
    perceptual_hash: str = ""  # goes into the fingerprints of a bundle that is trained on it


class TextRow(NamedTuple):
    hash: str
    question: str  # empty for a caption or a label
    text: str
    history: tuple[tuple[str, str], ...] = ()  # the questions and answers before it, in a conversation


@dataclass(frozen=True)
class Corpus:
    images: list[ImageRow]
    texts: list[TextRow]
    notes: dict[str, Any]  # demo: bool; left_out: messages; copies: their counts; names: each label's display name
    text_splits: list[str] | None = None  # each text's split, only if some image is in more than one

    def save(self, folder: Path) -> None:
        save_images(self.images, folder / IMAGES_FILE)
        texts = _as_columns(_TEXT_COLUMNS, self.texts)
        if any(row.history for row in self.texts):
            texts["history"] = [json.dumps(row.history, ensure_ascii=False) for row in self.texts]
        _write(texts | ({"split": self.text_splits} if self.text_splits else {}), folder / TEXTS_FILE)
        FORMAT.save_json(folder / NOTES_FILE, self.notes)
        FORMAT.save_json(folder / DIGEST_FILE, {"digest": self.digest(), "demo": self.notes["demo"]})

    @classmethod
    def load(cls, folder: Path) -> Corpus:
        notes, columns = FORMAT.load_json(folder / NOTES_FILE), _columns(folder / TEXTS_FILE)
        histories = (tuple(map(tuple, json.loads(text))) for text in columns.get("history", repeat("[]")))
        texts = map(TextRow, *(columns[name] for name in _TEXT_COLUMNS), histories, strict=False)
        return cls(load_images(folder), list(texts), notes, columns.get("split"))

    def texts_of(self, split: str) -> list[TextRow]:
        if self.text_splits:
            return [text for text, own in zip(self.texts, self.text_splits, strict=True) if own == split]
        members = {image.hash for image in self.images if image.split == split}
        return [text for text in self.texts if text.hash in members]

    def digest(self) -> str:
        """Of the images' content, their splits and their texts, whatever the files are called."""
        return digest([[(image.hash, image.split) for image in self.images], self.texts, *(self.text_splits or ())])

    @property
    def scored_split(self) -> str:
        return "test" if any(image.split == "test" for image in self.images) else "val"


def load_images(folder: Path) -> list[ImageRow]:
    """For work that must not depend on the texts."""
    return list(map(ImageRow, *_columns(folder / IMAGES_FILE).values(), strict=True))


def image_paths(images: Sequence[ImageRow], root: Path, unlabelled: Mapping[str, str]) -> dict[str, Path]:
    """By hash. Unlabelled images may lie anywhere, so their paths are given."""
    return {own.hash: Path(unlabelled[own.hash]) if own.split == UNLABELLED else root / own.file for own in images}


def save_images(images: Sequence[ImageRow], path: Path) -> None:
    _write(_as_columns(ImageRow._fields, images), path)


def _as_columns(names: Sequence[str], rows: Sequence[tuple[Any, ...]]) -> dict[str, list[str]]:
    return {name: [row[place] for row in rows] for place, name in enumerate(names)}


# pyarrow is imported late, so that `bridgelib inspect` and an idle pipeline do without it.
def _write(columns: dict[str, list[str]], path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with replacing(path) as scratch:
        pq.write_table(pa.table(columns, pa.schema(dict.fromkeys(columns, pa.string()))), scratch)


def _columns(path: Path) -> dict[str, list[str]]:
    import pyarrow.parquet as pq

    return dict(pq.ParquetFile(path).read().to_pydict())
