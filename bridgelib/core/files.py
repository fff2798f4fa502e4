"""Look at a user's files, and remember what was seen, so that a later run can tell quickly whether any has changed."""

import hashlib
import os
import stat
import time
from collections.abc import Collection
from pathlib import Path
from typing import Any

from bridgelib.core.formats import file_digest

_FILE, _FOLDER = "file", "folder"
# A file that is written again within one tick of its file system's clock keeps its times.
_TICK_SECONDS, _TICK_WITHOUT_FRACTIONS = 0.02, 2.0


def is_clutter(name: str) -> bool:
    """Whether a file or folder was left by an operating system or a tool."""
    return name.startswith(".") or name.lower() in ("thumbs.db", "desktop.ini", "__macosx", "@eadir")


def is_environment(names: Collection[str]) -> bool:
    """Whether a folder with these in it is a Python environment, whose packages bring pictures and tables."""
    return "pyvenv.cfg" in names


class Files:
    """A result that was made through one of these stands for as long as `unchanged` holds."""

    def __init__(self, earlier: dict[str, Any] | None = None, hidden: Collection[str] = ()) -> None:
        """`earlier` is another's `seen`, whose hashes are reused. The paths in `hidden` are in no listing."""
        self.seen: dict[str, dict[str, str]] = {"states": {}, "listings": {}, "hashes": {}}
        self._earlier, self._hidden = earlier or {kind: {} for kind in self.seen}, frozenset(hidden)
        self._listings: dict[str, dict[str, bool]] = {}

    def unchanged(self) -> bool:
        """Whether all that the earlier one saw is still so."""
        return all(_state(path) == state for path, state in self._earlier["states"].items()) and all(
            _summary(self._list(folder)) == summary for folder, summary in self._earlier["listings"].items()
        )

    def is_file(self, path: str | Path) -> bool:
        return self._look(str(path)).startswith(_FILE)

    def is_folder(self, path: str | Path) -> bool:
        return self._look(str(path)) == _FOLDER

    def use(self, path: Path) -> Path:
        """Call this on a file before reading it."""
        self._look(str(path))
        return path

    def content_hash(self, path: str | Path) -> str | None:
        """The SHA-256, or None for what is no file that can be read."""
        path, hashes = str(path), self.seen["hashes"]
        if path not in hashes:
            if not self.is_file(path):
                return None
            same = self._earlier["states"].get(path) == self._look(path)
            try:
                hashes[path] = (same and self._earlier["hashes"].get(path)) or file_digest(path)
            except OSError:
                return None
        return hashes[path]

    def listing(self, folder: str | Path) -> dict[str, bool]:
        """Each name in the folder, in order and without clutter, and whether it is a folder itself."""
        if (folder := str(folder)) not in self._listings:
            self._listings[folder] = self._list(folder)
            self.seen["listings"][folder] = _summary(self._listings[folder])
        return self._listings[folder]

    def under(self, folder: str | Path) -> list[str]:
        """Every file at any depth, by its path below `folder`. Links are followed, unless they lead back up."""

        def walk(path: str, prefix: str, ancestors: tuple[Path, ...]) -> list[str]:
            real, found = Path(path).resolve(), []
            if any(ancestor.is_relative_to(real) for ancestor in ancestors) or is_environment(self.listing(path)):
                return []
            os.scandir(path).close()  # A folder that may not be read must not pass for an empty one.
            for name, is_folder in self.listing(path).items():
                found += (
                    walk(f"{path}/{name}", f"{prefix}{name}/", (*ancestors, real)) if is_folder else [prefix + name]
                )
            return found

        return walk(str(folder), "", ())

    def _look(self, path: str) -> str:
        if (state := self.seen["states"].get(path)) is None:
            state = self.seen["states"][path] = _state(path)
        return state

    def _list(self, folder: str) -> dict[str, bool]:
        try:
            with os.scandir(folder) as entries:
                shown = (entry for entry in entries if not is_clutter(entry.name) and entry.path not in self._hidden)
                return dict(sorted((entry.name, _leads_to_folder(entry)) for entry in shown))
        except OSError, ValueError:
            return {}


def _leads_to_folder(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()


def _state(path: str) -> str:
    """The change time is in it, because a copy can keep the size and the modification time of what it replaces."""
    try:
        found = os.stat(path)
    except OSError, ValueError:
        return ""
    if not stat.S_ISREG(found.st_mode):
        return _FOLDER if stat.S_ISDIR(found.st_mode) else ""
    # What is read after the tick has passed cannot change again under this state.
    tick = _TICK_SECONDS if found.st_ctime_ns % 10**9 else _TICK_WITHOUT_FRACTIONS
    if 0 <= (age := time.time() - found.st_ctime) < tick:
        time.sleep(tick - age)
    return f"{_FILE} {found.st_size} {found.st_mtime_ns} {found.st_ctime_ns} {found.st_ino}"


def _summary(listing: dict[str, bool]) -> str:
    return hashlib.sha256(ascii(listing).encode()).hexdigest()
