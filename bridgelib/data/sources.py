"""A task's source, read and with its images hashed, but not yet checked or split."""

import hashlib
import os
from dataclasses import dataclass, field
from pathlib import Path

from bridgelib.core.batches import map_in_threads
from bridgelib.core.errors import BridgeError
from bridgelib.data import layouts
from bridgelib.data.candidates import read_table
from bridgelib.data.class_names import folded
from bridgelib.data.labels import joined_labels, read_names, usual_spellings
from bridgelib.data.readers.rows import SEVERAL_LABELS
from bridgelib.data.record import Reading, Record
from bridgelib.data.splits import HELD_OUT
from bridgelib.data.unlabelled import mark_held_out, offered, read_unlabelled


@dataclass(frozen=True)
class Source:
    name: str
    reading: Reading
    records: list[Record]
    hashes: dict[str, str]  # of each image file that could be read
    root: str  # the folder that holds them all
    class_names: dict[str, str] | None
    pool: list[Record] = field(default_factory=list)  # the unlabelled images that a classifier may learn from
    pool_hashes: dict[str, str] = field(default_factory=dict)

    def pool_paths(self) -> dict[str, str]:
        """By hash. They need not lie below the root."""
        return {image: path for path, image in self.pool_hashes.items()}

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
        for one in self.pool:
            total.update(ascii((one.where, one.image, one.fault, self.pool_hashes.get(one.path or ""))).encode())
        return total.hexdigest()


def read_source(path: Path, reading: Reading) -> Source:
    settings, files = reading.settings, reading.files
    path = _existing(f"data.{reading.task}", path, reading)
    images = _existing("data.images", Path(settings.images), reading) if settings.images else None
    if images and not files.is_folder(images):
        raise BridgeError(f'data.images is "{settings.images}", which is not a folder.')
    read = layouts.read_folder if files.is_folder(path) else layouts.read_file
    records = _without_unlabelled(read(path, images, reading), reading)
    for record in records if reading.all_test else ():
        record.split = "test"
    pool = _pool(images, reading) if reading.task == "classes" and not reading.all_test else []
    in_pool = set(map(id, pool))
    if unused := [record for record in reading.unlabelled if id(record) not in in_pool]:
        reading.left_out.append(f'{len(unused)} images, such as "{unused[0].image}", have no {reading.role}.')

    names = None
    if reading.task == "classes":
        if settings.class_names:
            names = read_names(_existing("data.class_names", Path(settings.class_names), reading), reading)
        _settle_labels(records, names or {})
    return _hashed(path, reading, records, names, pool)


def read_questions(table: Path, images: Path | None, reading: Reading) -> Source:
    """A table of images and questions, which needs no answers and has no splits."""
    if reading.files.is_folder(table := _existing("The table", table, reading)):
        raise BridgeError(f"{table} is a folder. Give a table with the columns image and question.")
    records = read_table(table, images and _existing("--images", images, reading), None, reading)
    return _hashed(table, reading, records, None, [])


def _hashed(
    path: Path, reading: Reading, records: list[Record], names: dict[str, str] | None, pool: list[Record]
) -> Source:
    hashes = _hashes(records, reading)
    root = os.path.commonpath(set(map(os.path.dirname, hashes)) or [path])
    return Source(path.name, reading, records, hashes, root, names, pool, _hashes(pool, reading))


def _hashes(records: list[Record], reading: Reading) -> dict[str, str]:
    paths = list(dict.fromkeys(record.path for record in records if record.path))
    found = zip(paths, map_in_threads(reading.files.content_hash, paths, "Hashing images", "image"), strict=True)
    return {path: image for path, image in found if image}


def _pool(images: Path | None, reading: Reading) -> list[Record]:
    pool = list(filter(offered, reading.unlabelled))
    if given := reading.settings.unlabelled:
        more = read_unlabelled(_existing("data.unlabelled", Path(given), reading), images, reading)
        known = {record.path: record for record in reading.unlabelled if record.path}
        reading.unlabelled += [record for record in more if record.path not in known]
        pool += [known.get(record.path or "", record) for record in more]
    # A test image may be offered under another name, too.
    held_out = [record for record in reading.unlabelled if record.split in HELD_OUT] if pool else []
    barred, hashes = set(_hashes(held_out, reading).values()), _hashes(pool, reading)
    return [record for record in pool if record.split not in HELD_OUT and hashes.get(record.path or "") not in barred]


def _existing(key: str, path: Path, reading: Reading) -> Path:
    whole = Path(os.path.abspath(path.expanduser()))
    if not (reading.files.is_file(whole) or reading.files.is_folder(whole)):
        raise BridgeError(f'{key} is "{path}", which does not exist.')
    return whole


def _without_unlabelled(records: list[Record], reading: Reading) -> list[Record]:
    """A held-out split without any text, as a competition publishes its test images, is no fault.

    Nor is a row without a label, among rows that have one.
    """
    # Hugging Face writes -1 for a label that is withheld.
    withheld = {""} | ({"-1"} - {record.text for record in records if record.split not in ("val", "test")})
    bare = {"val", "test"} - {record.split for record in records if record.text not in withheld}
    reading.unlabelled += [record for record in records if record.split in bare and not record.fault]
    records = [record for record in records if record.split not in bare or record.fault]
    if reading.task != "classes" or not any(record.text for record in records):
        return records
    blank = {id(record): record for record in records if record.in_table and not (record.text or record.fault)}
    mark_held_out(list(blank.values()), records)
    reading.unlabelled += blank.values()
    return [record for record in records if id(record) not in blank]


def _settle_labels(records: list[Record], names: dict[str, str]) -> None:
    spellings = usual_spellings(record.text for record in records)
    for record in records:
        record.text = spellings[record.text]
    # A folder's name is one class, and so is a label that the user has named.
    in_cells = {record.text for record in records if record.in_table and record.text}
    joined = {label for label in joined_labels(in_cells) if folded(label) not in names}
    for record in records:
        if record.text in joined:
            several = SEVERAL_LABELS.format(f'"{record.text}"')
            record.fault = f"{several}. If that is one class, give it a name in data.class_names"
