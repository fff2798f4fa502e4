"""What every reader is given, and what it yields."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from bridgelib.core.errors import BridgeError
from bridgelib.core.files import Files
from bridgelib.core.formats import write_bytes
from bridgelib.data.settings import DataSettings


@dataclass(slots=True)
class Record:
    where: str  # for messages: "captions.csv, row 214"
    image: str  # as the user wrote it
    text: str  # a caption, an answer or a label
    question: str = ""
    split: str | None = None
    path: str | None = None  # the image's file, once it is known
    fault: str = ""  # why this row cannot be used
    history: tuple[tuple[str, str], ...] = ()  # the questions and answers before it

    @property
    def in_table(self) -> bool:
        """Whether a row names the image. Else it was found in a folder."""
        return not self.where.endswith("/")


class OddRow(BridgeError):
    """What is wrong with one row. The others are still read."""


# A row's place, and its cells by column.
type Row = tuple[str, dict[str, Any] | OddRow]


class Table(NamedTuple):
    kind: str  # what a summary calls its layout
    rows: Iterable[Row]
    usual_columns: bool = False  # whether its reader has named them


@dataclass
class Reading:
    """One source being read. Readers see the disk through `files` alone, so the pipeline knows what to watch."""

    task: str  # captions, classes, or questions that are to be answered
    settings: DataSettings
    unpacked: Path  # a folder for images that come inside another file
    files: Files = field(default_factory=Files)
    unpacks: bool = True  # False only names those images
    all_test: bool = False  # whether every row is for scoring a bundle, whatever split the data gives it
    layout: list[str] = field(default_factory=list)  # what was found, for the summary
    left_out: list[str] = field(default_factory=list)
    unlabelled: list[Record] = field(default_factory=list)  # images that are not meant to have a text
    guessing: bool = False  # whether the file being read was found in a folder, and may be about something else

    @property
    def role(self) -> str:
        """That of the column that describes an image."""
        return {"classes": "label", "questions": "question"}.get(self.task, "caption")

    def unpack(self, content: bytes) -> str:
        name = hashlib.sha256(content).hexdigest()
        path = self.unpacked / name
        if self.unpacks and not path.exists():
            write_bytes(path, content)
        self.files.seen["hashes"][str(path)] = name
        return str(path)

    def has(self, path: str) -> bool:
        """Whether an image is there, or is one that was unpacked."""
        return path in self.files.seen["hashes"] or self.files.is_file(path)

    @contextmanager
    def open(self, path: Path) -> Iterator[TextIO]:
        try:
            with self.files.use(path).open(encoding="utf-8-sig") as file:
                yield file
        except UnicodeDecodeError as error:
            raise BridgeError(f"{path.name} is not UTF-8 text. Save it with the encoding UTF-8.") from error
