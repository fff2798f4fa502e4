"""WebDataset: a tar in which the members that share a name are one row."""

import json
import tarfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from bridgelib.core.errors import BridgeError, first_line
from bridgelib.core.files import is_clutter
from bridgelib.core.images import is_image_name
from bridgelib.data.readers.cells import Unpacked
from bridgelib.data.readers.columns import Wanted
from bridgelib.data.readers.sidecars import TEXT_SUFFIXES, captions_in
from bridgelib.data.record import OddRow, Reading, Row

_DESCRIPTIONS = (*TEXT_SUFFIXES, ".json", ".cls")
Member = tuple[PurePosixPath, Unpacked | bytes]


def tar_rows(path: Path, wanted: Wanted, reading: Reading) -> Iterator[Row]:
    members, whole = _members(path, reading)
    images, others = (
        {str(name.with_suffix("")) for name, content in members if isinstance(content, kind)}
        for kind in (Unpacked, bytes)
    )
    # WebDataset ends a name at its first dot. But a name with dots is whole if an image and a text share it.
    samples, paired = defaultdict(list), images & others
    for name, content in members:
        stem = str(name.with_suffix(""))
        samples[stem if stem in paired else str(name.parent / name.name.partition(".")[0])].append((name, content))
    for key in sorted(samples):
        yield f"{path.name}, {key}", _row(key, samples[key], wanted, reading)
    if not whole:
        after = members[-1][0] if members else "its start"
        yield path.name, OddRow(f"it is damaged or cut off after {after}, and the rest cannot be read. Copy it again")


def _members(path: Path, reading: Reading) -> tuple[list[Member], bool]:
    """The images and their descriptions, and whether the archive ends as it should."""
    members: list[Member] = []
    try:
        with tarfile.open(reading.files.use(path)) as archive:
            for member in archive:
                name = PurePosixPath(member.name)
                if member.isdir() or any(map(is_clutter, name.parts)):
                    continue
                image = is_image_name(name.name)
                if (image or name.suffix.lower() in _DESCRIPTIONS) and (file := archive.extractfile(member)):
                    members.append((name, Unpacked(str(name), reading.unpack(file.read())) if image else file.read()))
            # tarfile takes a damaged header for the end. A true end is a block of zeros, and nothing else after it.
            rest: Any = archive.fileobj
            rest.seek(archive.offset)
            ends = rest.read(tarfile.BLOCKSIZE) == bytes(tarfile.BLOCKSIZE)
            return members, ends and not any(part.strip(b"\0") for part in iter(lambda: rest.read(1 << 20), b""))
    except (tarfile.TarError, EOFError, OSError, KeyError, zlib.error) as error:
        if members and not (isinstance(error, OSError) and error.errno):
            return members, False
        raise BridgeError(f"{path.name} cannot be read: {first_line(error)}") from error


def _row(key: str, members: list[Member], wanted: Wanted, reading: Reading) -> dict[str, Any] | OddRow:
    """A member such as 0001.question.txt gives the column "question", and a JSON member gives its fields."""
    if len({name for name, _ in members}) < len(members):
        return OddRow("the archive holds this name more than once, so its texts cannot be matched to its images")
    images, texts = defaultdict(list), {}
    fields: dict[str, Any] = {}
    for name, content in members:
        part, suffix = str(name.with_suffix("")).removeprefix(key).strip("."), name.suffix.lower()
        try:
            if isinstance(content, Unpacked):
                images[part].append(content)
            elif suffix != ".json":
                text = content.decode("utf-8-sig")
                texts[part or suffix[1:]] = captions_in(text, by_line=reading.settings.text_files == "lines")
            elif isinstance(parsed := json.loads(content), dict):
                fields |= parsed
        except (ValueError, RecursionError) as error:
            return OddRow(f"{name} cannot be read: {first_line(error)}")
    row: dict[str, Any] = {column: own[0] if len(own) == 1 else own for column, own in texts.items()}
    if reading.role == "caption" and not wanted.roles["caption"] and len(row) == 1 and "cls" not in row:
        row = {"caption": next(iter(row.values()))}
    if wanted.roles[reading.role] or not wanted.matches(reading.role, row):
        row = fields | row
    # Beside 0001.jpg, 0001.depth.png is an attachment.
    chosen = (
        images.get(wanted.roles["image"] or "") or images.get("") or [one for own in images.values() for one in own]
    )
    return row | {wanted.roles["image"] or "image": chosen}
