"""Bring a project's files to the installed release. Its settings, comments and own stages stay."""

import os
import re
from importlib import metadata
from pathlib import Path

from packaging.version import Version

from bridgelib.core.errors import BridgeError
from bridgelib.core.formats import file_digest, write_bytes
from bridgelib.pipeline import scaffold
from bridgelib.pipeline.declaration import declarations, outputs, path_of, read_yaml
from bridgelib.pipeline.merging import (
    RELEASED,
    RELEASED_PATHS,
    merged_params,
    merged_pipeline,
    outdated_defaults,
    without_released_lines,
)
from bridgelib.pipeline.paths import PARAMS, PIPELINE, REQUIREMENTS
from bridgelib.pipeline.program import remove
from bridgelib.pipeline.record import LOCK
from bridgelib.pipeline.watch import pinned_release
from bridgelib.pipeline.yaml_text import YamlText

_PACKAGE_MARK = "stages/__init__.py"
_PYTHON = re.compile(r"python-version: [\"']?(\d+(?:\.\d+)+)")
_INNER_IMPORT = re.compile(r"^\s*(from|import) (stages\.harness|bridgelib\.)", re.MULTILINE)


def upgrade(project: Path) -> list[str]:
    """Returns what was done, and what is left to the user. If a file cannot be merged, none is changed."""
    installed = metadata.version("bridgelib")
    _require_upgradable(project, installed)
    unedited = [name for name, digests in RELEASED["files"].items() if _short_digest(project / name) in digests]
    texts = _new_texts(project, unedited)
    texts[str(REQUIREMENTS)], notes = scaffold.requirements(project, repin=True)
    if outdated := outdated_defaults(project):
        notes.append(f"These were at their old defaults, and now have the new ones: {', '.join(outdated)}.")
    gone = [name for name in unedited if name not in texts]
    if "copy_library" in read_yaml(project / PIPELINE)["stages"]:
        gone += [name for name in ("bridgelib", ".links") if os.path.lexists(project / name)]
    changed = [name for name, text in texts.items() if _text(project / name) != text]
    if not changed + gone:
        return [f"The project is already at bridgelib {installed}."]

    _remove_with_empty_folders(project, gone)
    for name in sorted(changed, key=lambda name: name == str(PIPELINE)):  # Last, so that a broken run can be repeated.
        write_bytes((project / name).resolve(), texts[name].encode())
    places = ", ".join(sorted({name.partition("/")[0] for name in gone}))
    return [
        f"Updated {', '.join(changed)}.",
        *([f"Removed what bridgelib had put in {places}."] if gone else ()),
        *notes,
        *_left_to_do(project),
        f"The project is at bridgelib {installed}. Run `dvc repro`, then `git add --all` and commit.",
    ]


def _require_upgradable(project: Path, installed: str) -> None:
    if not (project / PIPELINE).exists() or not (project / PARAMS).exists():
        raise BridgeError(f"There is no {PIPELINE} or {PARAMS} here. Run this in the project's root.")
    if 'name = "bridgelib"' in (_text(project / "pyproject.toml") or ""):
        raise BridgeError("This is a clone of bridgelib itself, which follows a release with `git pull`.")
    if (pinned := pinned_release(project)) and Version(pinned) > Version(installed):
        raise BridgeError(f"This project is for bridgelib {pinned}, which is newer than the installed {installed}.")
    stages = read_yaml(project / PIPELINE).get("stages", {})
    if not stages.keys() & declarations().keys():
        raise BridgeError(f"{PIPELINE} has none of bridgelib's stages. `bridgelib init` starts a project.")
    entries = (out for stage in stages.values() for kind in ("outs", "metrics") for out in stage.get(kind, ()))
    for out in sorted(set(outputs()) - {Path(path_of(entry)) for entry in entries}):
        if os.path.lexists(project / out):
            raise BridgeError(f"{out} is now an output, which DVC deletes before its stage. Move it, and try again.")


def _new_texts(project: Path, unedited: list[str]) -> dict[str, str]:
    texts = {str(PIPELINE): merged_pipeline(project), str(PARAMS): merged_params(project)}
    for name in scaffold.presets():
        if name in unedited or not (project / name).exists():
            texts[name] = scaffold.template(name)
    for name in scaffold.LISTS:
        texts[name] = without_released_lines(scaffold.with_lines(project / name, scaffold.template(name)))
    if workflow := _text(project / scaffold.WORKFLOW):
        texts[scaffold.WORKFLOW] = _upgraded_workflow(workflow)
    scripts = {path.relative_to(project).as_posix() for path in project.glob("stages/*.py")}
    if _PACKAGE_MARK in unedited and scripts - set(unedited):
        texts[_PACKAGE_MARK] = ""  # The user's own scripts stay a package.
    if (lock := _text(project / LOCK)) and "copy_library" in read_yaml(project / LOCK).get("stages", {}):
        (edited := YamlText(lock)).replace(("stages",), "copy_library", "")
        texts[LOCK] = str(edited)
    return texts


def _upgraded_workflow(workflow: str) -> str:
    """It installs the project's requirements, with a Python that is new enough for them."""
    (least,) = _PYTHON.findall(scaffold.template(scaffold.WORKFLOW))
    workflow = _PYTHON.sub(lambda found: found[0].replace(found[1], max(found[1], least, key=Version)), workflow)
    return re.sub(r"pip install .*bridgelib\[.*", scaffold.INSTALL, workflow)


def _remove_with_empty_folders(project: Path, names: list[str]) -> None:
    for name in names:
        remove(project / name)
    for folder in sorted({project / folder for name in names for folder in Path(name).parents[:-1]}, reverse=True):
        remove(folder / "__pycache__")
        if not any(folder.iterdir()):
            folder.rmdir()


def _left_to_do(project: Path) -> list[str]:
    edited = [name for name in RELEASED["files"] if name.startswith("stages/") and _text(project / name)]
    notes = [f"{name} has edits of yours, so it was kept. It no longer runs: see docs/extending.md." for name in edited]
    for name, stage in read_yaml(project / PIPELINE)["stages"].items():
        for dep in map(Path, map(path_of, stage.get("do", stage).get("deps", ()))):
            if not (project / dep).exists() and any(dep.is_relative_to(path) for path in RELEASED_PATHS):
                notes.append(f"Your stage {name} depends on {dep}, which is gone. Take that out of {PIPELINE}.")
            elif dep.suffix == ".py" and _INNER_IMPORT.search(_text(project / dep) or ""):
                notes.append(f"{dep} imports a module that may have moved: see docs/architecture.md.")
    return notes


def _text(path: Path) -> str | None:
    return path.read_text("utf-8", "replace") if path.is_file() else None


def _short_digest(path: Path) -> str | None:
    return file_digest(path)[:12] if path.is_file() else None
