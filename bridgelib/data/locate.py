"""Find the files that a table names."""

import os
import unicodedata
from functools import cache
from itertools import takewhile
from pathlib import Path, PureWindowsPath

from bridgelib.core.errors import BridgeError
from bridgelib.core.folders import is_clutter
from bridgelib.data.record import Record

_NAMES_TRIED = 50
_ANNOTATION_FOLDERS = ("annotations", "captions", "labels", "metadata", "text")


def locate(records: list[Record], table: Path, images: Path | None) -> None:
    """Set each record's path, whether or not a file is there."""
    names = _portable_names({record.image for record in records if record.image and not record.path})
    find = _Finder()
    relative = sorted(name for name in names.values() if not os.path.isabs(name))
    sample = relative[:: 1 + len(relative) // _NAMES_TRIED]
    folder = _images_folder(sample, table, images, find)
    paths = {written: find(folder, name) or folder / name for written, name in names.items()}
    for record in records:
        record.path = record.path or paths.get(record.image)


def _portable_names(written: set[str]) -> dict[str, str]:
    """Forward slashes; and paths from another computer's drive lose the folders that they all share."""
    names = {name: name.replace("\\", "/") for name in written}
    on_drive = [name for name in written if ":" in name[:2] or name.startswith("\\\\")]
    if on_drive and os.name != "nt":
        levels = zip(*(PureWindowsPath(name).parent.parts for name in on_drive), strict=False)
        shared = len(list(takewhile(lambda level: len(set(level)) == 1, levels)))
        names |= {name: "/".join(PureWindowsPath(name).parts[shared:]) for name in on_drive}
    return names


def _images_folder(sample: list[str], table: Path, images: Path | None, find: "_Finder") -> Path:
    home = images or table.parent
    if all(find(home, name) for name in sample):
        return home
    nearby = _subfolders(home)
    if not images and home.name.lower().endswith(_ANNOTATION_FOLDERS):
        nearby += [home.parent, *_subfolders(home.parent)]
    deeper = [inner for outer in nearby if "images" in outer.name.lower() for inner in _subfolders(outer)]
    candidates = dict.fromkeys([home, *nearby, *deeper, *([] if images else [Path.cwd()])])
    hits = {folder: sum(bool(find(folder, name)) for name in sample) for folder in candidates}
    best = [folder for folder in hits if hits[folder] == max(hits.values())]
    if best[0] == home or len(best) == 1:
        return best[0]
    # As in COCO, where val2017/ goes with captions_val2017.json.
    named = [folder for folder in best if folder.name.lower() == "images" or table.stem.endswith(folder.name)]
    if len(named) != 1:
        raise BridgeError(f"The images of {table.name} could be in {best[0]} or in {best[1]}. Set data.images.")
    return named[0]


def _subfolders(folder: Path) -> list[Path]:
    return sorted(Path(entry) for entry in os.scandir(folder) if entry.is_dir() and not is_clutter(entry.name))


class _Finder:
    """Windows and macOS ignore letter case and the form of accents in a name, so tables made there do too."""

    def __init__(self) -> None:
        self._listing = cache(self._list)

    def __call__(self, folder: Path, name: str) -> Path | None:
        if os.path.isfile(folder / name):
            return folder / name
        for part in Path(name).parts:
            matches = [part] if os.path.exists(folder / part) else self._listing(folder).get(_folded(part), [])
            if len(matches) != 1:
                return None
            folder /= matches[0]
        return folder if folder.is_file() else None

    @staticmethod
    def _list(folder: Path) -> dict[str, list[str]]:
        listing: dict[str, list[str]] = {}
        for name in os.listdir(folder) if os.path.isdir(folder) and os.access(folder, os.R_OK) else ():
            listing.setdefault(_folded(name), []).append(name)
        return listing


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()
