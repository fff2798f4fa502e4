"""WebDataset: a tar in which the members that share a name are one row."""

import json
import os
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
_CHUNK = 1 << 20
type Member = tuple[PurePosixPath, Unpacked | bytes]


def tar_rows(path: Path, wanted: Wanted, reading: Reading) -> Iterator[Row]:
    members, damaged_after = _members(path, reading)
    images = {str(name) for name, content in members if isinstance(content, Unpacked)}
    stems = {name: str(name.with_suffix("")) for name, _ in members}
    stems |= {name: os.path.splitext(stem)[0] for name, stem in stems.items() if stem in images}  # a.jpg.txt
    # WebDataset ends a name at its first dot. But a name with dots is whole if an image and a text share it.
    paired = {stems[name] for name in stems if str(name) in images}
    paired &= {stems[name] for name in stems if str(name) not in images}
    samples = defaultdict(list)
    for name, content in members:
        key = stems[name] if stems[name] in paired else str(name.parent / name.name.partition(".")[0])
        samples[key].append((name, content))
    for key in sorted(samples):
        yield f"{path.name}, {key}", _row(key, samples[key], wanted, reading)
    for last in damaged_after:
        yield path.name, OddRow(f"it is damaged or cut off after {last}, where a part cannot be read. Copy it again")


def _members(path: Path, reading: Reading) -> tuple[list[Member], list[str]]:
    """The images and their descriptions, and the members after which the archive is damaged."""
    members: list[Member] = []
    gaps: list[tuple[str, int, int | None]] = []
    end, last = 0, "its start"
    try:
        # tarfile takes a damaged header for the end, or with this option passes over it. Neither raises an error.
        with tarfile.open(reading.files.use(path), ignore_zeros=True) as archive:
            for member in archive:
                if member.offset > end:
                    gaps.append((last, end, member.offset - end))
                name = PurePosixPath(member.name)
                wanted = is_image_name(name.name) or name.suffix.lower() in _DESCRIPTIONS
                if wanted and not any(map(is_clutter, name.parts)) and (file := archive.extractfile(member)):
                    content = file.read()
                    members.append(
                        (name, Unpacked(str(name), reading.unpack(content)) if is_image_name(name.name) else content)
                    )
                end, last = archive.offset, str(name)
            return members, [
                name
                for name, start, length in [*gaps, (last, end, None)]
                if not _is_padding(archive.fileobj, start, length)
            ]
    except (tarfile.TarError, EOFError, OSError, KeyError, zlib.error) as error:
        if members and not (isinstance(error, OSError) and error.errno):
            return members, [last]
        raise BridgeError(f"{path.name} cannot be read: {first_line(error)}") from error


def _is_padding(file: Any, start: int, length: int | None) -> bool:
    """Whether these bytes, or all from `start`, are the zeros that end an archive."""
    file.seek(start)
    seen = 0
    while part := file.read(_CHUNK if length is None else min(_CHUNK, length - seen)):
        if part.strip(b"\0"):
            return False
        seen += len(part)
    return seen >= tarfile.BLOCKSIZE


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
