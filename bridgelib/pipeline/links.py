"""Let DVC watch the user's files.

A `deps` entry must exist before its stage runs, so it cannot be "demo", null, or the images that a CSV turns out
to name. A stage therefore lists links to what it read as uncached outputs: when a file behind one changes, DVC
sees a changed output and runs the stage again. Git keeps the links, so that a clone has them too, and must ignore all
that is behind them: DVC would otherwise add it.
"""

import os
import shutil
import time
from collections.abc import Collection, Iterable
from pathlib import Path

from bridgelib.core.errors import BridgeError
from bridgelib.core.folders import files_under
from bridgelib.pipeline.git import git
from bridgelib.pipeline.paths import DEMO_DIGITS, DEMO_SCENES, UNPACKED_CAPTIONS, UNPACKED_CLASSES
from stages import STARTED_NS

_OTHER_FILES, _OTHER_BYTES = 10_000, 10**9  # that a folder may hold beside those to watch
_MADE_BY_STAGES = (DEMO_SCENES, DEMO_DIGITS, UNPACKED_CAPTIONS, UNPACKED_CLASSES)


def watch(link: Path, paths: Collection[Path], root: Path | None = None, *, given: str | None = None) -> None:
    """Make `link` stand for `root`, by default what `paths` have in common: as one link, or else a link a file.

    If the setting was `given` as a relative path, so is the link, and in another clone it leads to that clone's files.
    """
    remove(link)
    remove(each := link.with_suffix(".files"))
    link.parent.mkdir(parents=True, exist_ok=True)
    if not paths:
        return _link_to_note(link, "Nothing to watch.")
    root = Path(os.path.abspath(root or os.path.commonpath(paths)))
    made = tuple(f"{place.absolute()}{os.sep}" for place in _MADE_BY_STAGES)
    if f"{root}{os.sep}".startswith(made):  # DVC watches these as outputs.
        return _link_to_note(link, root.relative_to(Path.cwd()).as_posix())
    files = [file for path in paths for file in _files(path.absolute())]
    if _is_plain_file_in_git(link):
        _link_each(files, root, link)
    elif root.is_file() or _can_hash_whole(root, files):
        relative = given and not Path(given).expanduser().is_absolute()
        link.symlink_to(os.path.relpath(root, link.parent) if relative else root)
    else:
        _link_each(files, root, each)
        link.symlink_to(each.name)
    require_unedited(file for file in files if not str(file).startswith(made))


def folder(link: Path) -> Path:
    """Where the images that `link` stands for can be read."""
    return Path(link.read_text().strip()) if link.is_file() else link


def remove(path: Path) -> None:
    """A link goes, and what it leads to stays."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def require_unedited(files: Iterable[Path]) -> None:
    """DVC hashes a stage's inputs after it ends, and would record an edit made meanwhile as used."""
    for file in files:
        if not file.exists() or STARTED_NS < file.stat().st_mtime_ns <= time.time_ns():
            raise BridgeError(f"{file} changed while this stage ran, so its result may be stale. Run it again.")


def _link_each(files: list[Path], root: Path, place: Path) -> None:
    top = root if root.is_dir() else root.parent
    for file in files:
        (own := place / file.relative_to(top)).parent.mkdir(parents=True, exist_ok=True)
        own.symlink_to(file)


def _link_to_note(link: Path, text: str) -> None:
    link.with_suffix(".txt").write_text(f"{text}\n")
    link.symlink_to(link.with_suffix(".txt").name)


def _is_plain_file_in_git(link: Path) -> bool:
    """DVC's Git library restores a plain file by writing through a link in its place, into the user's file.

    That is why `watch` always makes a link. But a copy of the project may have turned one into a file.
    """
    return any(git(*listing, link).startswith("100") for listing in (("ls-tree", "HEAD"), ("ls-files", "--stage")))


def _can_hash_whole(root: Path, needed: Collection[Path]) -> bool:
    """DVC must not be sent through the project itself, a far larger folder, or one with links that it mishandles."""
    if Path.cwd().resolve().is_relative_to(root.resolve()):
        return False
    files, size = 2 * len(needed) + _OTHER_FILES, 2 * sum(path.stat().st_size for path in needed) + _OTHER_BYTES
    for entry in (Path(parent, name) for parent, folders, names in os.walk(root) for name in folders + names):
        if entry.is_symlink() and not entry.is_file():
            return False
        files, size = files - 1, size - entry.stat().st_size
        if min(files, size) < 0:
            return False
    return True


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    project = Path.cwd()
    return [
        file
        for file in files_under(path)
        if file.is_file() and not (file.is_relative_to(project) and project.is_relative_to(path))
    ]
