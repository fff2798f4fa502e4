"""In a project made by `bridgelib init`: copy the installed library here, where DVC can hash it file by file."""

import shutil
import sys
from pathlib import Path

import bridgelib
from bridgelib.pipeline import links, paths

if __name__ == "__main__":
    installed, copy = Path(bridgelib.__file__).resolve().parent, Path("bridgelib").resolve()
    if installed == copy:
        sys.exit("Run this as `dvc repro --force copy_library`, which first removes the old copy.")
    shutil.copytree(installed, copy, ignore=shutil.ignore_patterns("__pycache__", "_project"))
    paths.LINKS.mkdir(exist_ok=True)
    links.remove(link := paths.LINKS / "library")
    link.symlink_to(installed)
