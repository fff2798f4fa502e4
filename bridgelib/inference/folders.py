"""Write a folder that is meant to be handed on."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bridgelib.core.errors import BridgeError


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """An empty scratch folder, whose files move to `folder` if the block succeeds. Nothing is overwritten."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise BridgeError(f"{folder} exists and is not empty. Name a new folder.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.absolute().parent) as scratch:
        (built := Path(scratch, "built")).mkdir()
        yield built
        # safetensors lets only the owner read its files. A new folder's mode shows what the user's umask allows.
        for path in built.rglob("*.safetensors"):
            path.chmod(built.stat().st_mode & 0o666)
        shutil.copytree(built, folder, copy_function=shutil.move, dirs_exist_ok=True)
