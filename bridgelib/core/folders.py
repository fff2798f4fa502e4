"""List a user's folder."""

import os
from pathlib import Path


def is_clutter(name: str) -> bool:
    """Whether a file or folder was left by an operating system or a tool."""
    return name.startswith(".") or name.lower() in ("thumbs.db", "desktop.ini", "__macosx", "@eadir")


def files_under(folder: Path) -> list[Path]:
    """Every file at any depth, through linked folders too, in a fixed order, without clutter."""
    files: list[Path] = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        here = Path(parent).resolve()
        folders[:] = [n for n in folders if not is_clutter(n) and not here.is_relative_to(Path(parent, n).resolve())]
        files += [Path(parent, name) for name in names if not is_clutter(name)]
    return sorted(files)
