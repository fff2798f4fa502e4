"""What every reader yields."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TextIO

from bridgelib.core.errors import BridgeError
from bridgelib.core.formats import write_bytes
from bridgelib.data.settings import Columns

_SPLIT_NAMES = {
    **dict.fromkeys(("train", "training", "restval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclass(slots=True)
class Record:
    where: str  # for messages: "captions.csv, row 214"
    image: str  # as the user wrote it
    text: str  # a caption, an answer or a label
    question: str = ""
    split: str | None = None
    path: Path | None = None  # the image's file, once it is known


@dataclass
class Reading:
    """One source being read."""

    columns: Columns
    unpacked: Path  # a folder for images that come inside another file
    files: list[Path] = field(default_factory=list)  # the files that were read, images apart
    left_out: list[str] = field(default_factory=list)

    def unpack(self, content: bytes) -> Path:
        path = self.unpacked / hashlib.sha256(content).hexdigest()
        if not path.exists():
            write_bytes(path, content)
        return path


def split_named(name: str) -> str | None:
    return _SPLIT_NAMES.get(name.strip().lower())


def given_split(where: str, name: str) -> str | None:
    if name.strip() and not split_named(name):
        raise BridgeError(f'{where}: the split is "{name}"; expected train, val or test.')
    return split_named(name)


def split_in_path(path: Path) -> str | None:
    """From names such as train/metadata.jsonl, captions_val2017.json and test-00000-of-00002.parquet."""
    return next(filter(None, map(split_named, re.findall("[A-Za-z]+", str(path)))), None)


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError as error:
        raise BridgeError(f"{path.name} is not UTF-8 text. Save it with the encoding UTF-8.") from error
