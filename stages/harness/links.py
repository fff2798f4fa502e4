"""Let DVC watch the user's files.

A `deps` entry must exist before its stage runs, so it cannot be "demo", null, or the images that a CSV turns out
to name. A stage therefore lists links to what it read as uncached outputs: when a file behind one changes, DVC
sees a changed output and runs the stage again.
"""

import os
import shutil
import time
from collections.abc import Collection, Iterable
from itertools import islice
from pathlib import Path

from bridgelib.basics.errors import BridgeError
from bridgelib.basics.folders import files_under
from stages import STARTED_NS
from stages.harness.paths import DEMO_DIGITS, DEMO_SCENES
from stages.harness.work import UNPACKED

_OTHER_FILES_TOLERATED = 1000
_MADE_BY_STAGES = (DEMO_SCENES.absolute(), DEMO_DIGITS.absolute(), UNPACKED)


def watch(link: Path, paths: Collection[Path], root: Path | None = None) -> None:
    """Make `link` lead to one file or folder, or make it stand for `root` with at least `paths` below it."""
    remove(link)
    link.parent.mkdir(parents=True, exist_ok=True)
    paths = [Path(os.path.abspath(path)) for path in paths]
    if len(paths) == 1 and not root and _can_hash_whole(paths[0], None):
        link.symlink_to(paths[0])
    elif not paths:
        link.write_text("Nothing to watch.\n")
    else:
        paths = [file for path in paths for file in _files(path)]
        root = root or Path(os.path.commonpath([path.parent for path in paths]))
        if _can_hash_whole(root, 2 * len(paths) + _OTHER_FILES_TOLERATED):
            link.symlink_to(root)
        else:
            for path in paths:
                (own := link / path.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
                own.symlink_to(path)
    require_unedited(
        file for path in paths for file in _files(path) if not any(map(file.is_relative_to, _MADE_BY_STAGES))
    )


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


def _can_hash_whole(path: Path, most_files: int | None) -> bool:
    """DVC must not be sent through the project itself, a far larger folder, or one with links that it mishandles."""
    if Path.cwd().resolve().is_relative_to(path.resolve()):
        return False
    entries = (Path(parent, name) for parent, folders, files in os.walk(path) for name in folders + files)
    seen = list(islice(entries, most_files))
    return len(seen) != most_files and not any(entry.is_symlink() and not entry.is_file() for entry in seen)


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    project = Path.cwd()
    return [
        file
        for file in files_under(path)
        if file.is_file() and not (file.is_relative_to(project) and project.is_relative_to(path))
    ]
