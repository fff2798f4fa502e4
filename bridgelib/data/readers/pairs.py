"""Images that have their text beside them under the same name: in a folder, or in a WebDataset tar."""

import json
import tarfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from bridgelib.core.errors import BridgeError, first_line
from bridgelib.core.folders import is_clutter
from bridgelib.core.images import SUFFIXES
from bridgelib.data.readers.tables import as_text
from bridgelib.data.record import Reading, Record, open_text, split_named

TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz")
_TEXT_SUFFIXES = (".txt", ".caption")


def sidecar_records(folder: Path, files: list[Path]) -> Iterator[Record]:
    """Each line of an image's text file is a caption."""
    texts = {path.with_suffix(""): path for path in files if path.suffix.lower() in _TEXT_SUFFIXES}
    for path in files:
        if path.suffix.lower() in SUFFIXES:
            name, lines = path.relative_to(folder), []
            if sidecar := texts.get(path.with_suffix("")) or texts.get(path):
                with open_text(sidecar) as file:
                    lines = _lines(file.read())
            for line in lines or [""]:
                yield Record(f"{folder.name}/", str(name), line, split=split_named(name.parts[0]), path=path)


def has_sidecars(files: list[Path]) -> bool:
    texts = {path.with_suffix("") for path in files if path.suffix.lower() in _TEXT_SUFFIXES}
    return any(path.suffix.lower() in SUFFIXES and {path, path.with_suffix("")} & texts for path in files)


def tar_records(path: Path, reading: Reading) -> Iterator[Record]:
    images: dict[str, tuple[str, Path]] = {}
    texts: dict[str, list[str]] = {}
    where = path.name
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                name, where = PurePosixPath(member.name), f"{path.name}, {member.name}"
                if not member.isfile() or any(map(is_clutter, name.parts)) or not (file := archive.extractfile(member)):
                    continue
                key, suffix = str(name.with_suffix("")), name.suffix.lower()
                if suffix in SUFFIXES:
                    images[key] = member.name, reading.unpack(file.read())
                elif suffix in _TEXT_SUFFIXES:
                    texts[key] = _lines(file.read().decode("utf-8-sig"))
                elif suffix == ".json" and isinstance(fields := json.load(file), dict):
                    texts.setdefault(key, [as_text(where, fields.get(reading.columns.caption or "caption"))])
    except (tarfile.TarError, EOFError, ValueError) as error:
        raise BridgeError(f"{where} cannot be read: {first_line(error)}.") from error
    for key in sorted(images.keys() | texts.keys()):
        image, unpacked = images.get(key, ("", None))
        for text in texts.get(key) or [""]:
            yield Record(f"{path.name}, {key}", image, text, path=unpacked)


def _lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()]
