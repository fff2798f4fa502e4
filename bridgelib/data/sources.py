"""A task's source, read and with its images hashed, but not yet checked or split."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from bridgelib.core.batches import map_in_threads
from bridgelib.core.errors import BridgeError
from bridgelib.data import layouts
from bridgelib.data.candidates import read_table
from bridgelib.data.labels import folded, joined_labels, read_names, usual_spellings
from bridgelib.data.readers.rows import SEVERAL_LABELS
from bridgelib.data.record import Reading, Record


@dataclass(frozen=True)
class Source:
    name: str
    reading: Reading
    records: list[Record]
    hashes: dict[str, str]  # of each image file that could be read
    root: str  # the folder that holds them all
    class_names: dict[str, str] | None

    def file(self, path: str) -> str:
        """An image's path below the root."""
        return path[len(self.root.rstrip("/")) + 1 :]

    def digest(self) -> str:
        """Of all that was read, wherever it lies. Equal digests and settings give equal corpora."""
        total = hashlib.sha256(ascii([self.reading.left_out, self.class_names]).encode())
        for one in self.records:
            image = self.hashes.get(one.path or "")
            place = self.file(str(one.path)) if image else None
            texts = one.text, one.question, one.history
            total.update(ascii((one.where, one.image, *texts, one.split, one.fault, image, place)).encode())
        return total.hexdigest()


def read_source(path: Path, reading: Reading) -> Source:
    settings, files = reading.settings, reading.files
    path = _existing(f"data.{reading.task}", path, reading)
    images = _existing("data.images", Path(settings.images), reading) if settings.images else None
    if images and not files.is_folder(images):
        raise BridgeError(f'data.images is "{settings.images}", which is not a folder.')
    read = layouts.read_folder if files.is_folder(path) else layouts.read_file
    records = _without_unlabelled(read(path, images, reading), reading)

    names = None
    if reading.task == "classes":
        if settings.class_names:
            names = read_names(_existing("data.class_names", Path(settings.class_names), reading), reading)
        _settle_labels(records, names or {})
    return _hashed(path, reading, records, names)


def read_questions(table: Path, images: Path | None, reading: Reading) -> Source:
    """A table of images and questions, which needs no answers and has no splits."""
    if reading.files.is_folder(table := _existing("The table", table, reading)):
        raise BridgeError(f"{table} is a folder. Give a table with the columns image and question.")
    return _hashed(table, reading, read_table(table, images and _existing("--images", images, reading), None, reading))


def _hashed(path: Path, reading: Reading, records: list[Record], names: dict[str, str] | None = None) -> Source:
    files = reading.files
    paths = list(dict.fromkeys(record.path for record in records if record.path))
    found = zip(paths, map_in_threads(files.content_hash, paths, "Hashing images", "image"), strict=True)
    hashes = {path: image for path, image in found if image}
    root = os.path.commonpath(set(map(os.path.dirname, hashes)) or [path])
    return Source(path.name, reading, records, hashes, root, names)


def _existing(key: str, path: Path, reading: Reading) -> Path:
    whole = Path(os.path.abspath(path.expanduser()))
    if not (reading.files.is_file(whole) or reading.files.is_folder(whole)):
        raise BridgeError(f'{key} is "{path}", which does not exist.')
    return whole


def _without_unlabelled(records: list[Record], reading: Reading) -> list[Record]:
    """A held-out split without any text, as a competition publishes its test images, is no fault."""
    # Hugging Face writes -1 for a label that is withheld.
    withheld = {""} | ({"-1"} - {record.text for record in records if record.split not in ("val", "test")})
    bare = {"val", "test"} - {record.split for record in records if record.text not in withheld}
    reading.unlabelled += [record for record in records if record.split in bare and not record.fault]
    if images := reading.unlabelled:
        reading.left_out.append(f'{len(images)} images, such as "{images[0].image}", have no {reading.role}.')
    return [record for record in records if record.split not in bare or record.fault]


def _settle_labels(records: list[Record], names: dict[str, str]) -> None:
    spellings = usual_spellings(record.text for record in records)
    for record in records:
        record.text = spellings[record.text]
    # A folder's name is one class, and so is a label that the user has named.
    in_cells = {record.text for record in records if not record.where.endswith("/") and record.text}
    joined = {label for label in joined_labels(in_cells) if folded(label) not in names}
    for record in records:
        if record.text in joined:
            several = SEVERAL_LABELS.format(f'"{record.text}"')
            record.fault = f"{several}. If that is one class, give it a name in data.class_names"
