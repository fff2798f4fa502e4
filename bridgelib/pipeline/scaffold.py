"""Start a new pipeline project from the installed package."""

import json
import os
import re
import shlex
import shutil
import subprocess
from importlib import metadata
from pathlib import Path

from bridgelib.core.errors import BridgeError

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the pipeline's files inside the package. In a checkout they are beside it.
_TEMPLATE = _PACKAGE / "_project" if (_PACKAGE / "_project").exists() else _PACKAGE.parent
_WORKFLOW = ".github/workflows/verify.yml"
_FOLDERS, _FILES = ("conf", "stages"), ("dvc.yaml", "params.yaml", ".dvc/config", _WORKFLOW)
_LISTS = (".gitignore", ".dvcignore", ".gitattributes", ".dvc/.gitignore")
# DVC deletes whatever is in an output's place.
_DATA = "backbones corpus demo features machines models reports results statistics unpacked"
_OUTPUTS = ("bridgelib", *(f"data/{name}" for name in _DATA.split()))
_LIBRARY_STAGE = """\
  # The stages run, and depend on, a copy of the installed library, which this keeps up to date.
  copy_library:
    cmd: python -m stages.copy_library
    deps: [stages/copy_library.py]
    outs:
      - bridgelib
      - .links/library: {cache: false, persist: true}

"""


def create_project(folder: Path, data: dict[str, Path]) -> None:
    """`data` holds the user's captions, images and classes, by their keys in params.yaml. With none, it is the demo."""
    if missing := [str(path) for path in data.values() if not path.exists()]:
        raise BridgeError(f"{', '.join(missing)}: no such file or folder.")
    if taken := [name for name in (*_FOLDERS, *_FILES, *_OUTPUTS) if os.path.lexists(folder / name)]:
        raise BridgeError(f"{folder} already has {', '.join(taken)}, so nothing was written. Name another folder.")

    for name in _FILES:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
    for name in _FOLDERS:
        shutil.copytree(_TEMPLATE / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    texts = {name: (_TEMPLATE / name).read_text("utf-8") for name in _FILES + _LISTS}
    texts["dvc.yaml"] = texts["dvc.yaml"].replace("\nstages:\n", f"\nstages:\n{_LIBRARY_STAGE}")
    texts["params.yaml"] = _pointed_at(texts["params.yaml"], data)
    texts[_WORKFLOW] = re.sub(
        "pip install .*", lambda _: f"pip install {shlex.quote(_requirement())}", texts[_WORKFLOW]
    )
    texts[".gitignore"] += "\n# The copy of the installed library\n/bridgelib\n"
    if not shutil.which("git"):
        texts[".dvc/config"] += "    no_scm = true\n"
    elif not any((parent / ".git").exists() for parent in (folder.resolve(), *folder.resolve().parents)):
        subprocess.run(["git", "init", "--quiet"], cwd=folder, check=True)
    for name, text in texts.items():
        with (folder / name).open("a", encoding="utf-8") as file:  # A list that the user has keeps its lines.
            file.write("\n" * bool(file.tell()) + text)


def _requirement() -> str:
    """This bridgelib, from where it was installed."""
    installed = metadata.distribution("bridgelib")
    if not (origin := json.loads(installed.read_text("direct_url.json") or "{}")):
        return f"bridgelib[pipeline]=={installed.version}"
    vcs = origin.get("vcs_info")
    return "bridgelib[pipeline] @ " + (f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}" if vcs else origin["url"])


def _pointed_at(params: str, data: dict[str, Path]) -> str:
    """Absolute paths, which queued experiments need. The lines are edited as text, to keep their comments."""
    values: dict[str, str | None] = {key: os.path.abspath(path) for key, path in data.items()}
    if values.keys() & {"captions", "classes"}:
        values = {"captions": None, "classes": None} | values
    return re.sub(
        r"^  (captions|images|classes): (demo|null)\b",
        lambda line: (
            f"  {line[1]}: {json.dumps(values[line[1]], ensure_ascii=False)}" if line[1] in values else line[0]
        ),
        params,
        flags=re.MULTILINE,
    )
