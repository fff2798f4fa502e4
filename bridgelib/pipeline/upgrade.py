"""Bring a project's files to the installed release. Its settings, comments and own stages stay."""

import os
import re
from importlib import metadata
from pathlib import Path
from typing import Any

import yaml
from packaging.version import Version

from bridgelib.core.errors import BridgeError
from bridgelib.core.formats import file_digest, write_bytes
from bridgelib.pipeline import scaffold
from bridgelib.pipeline.declaration import COMMAND, declarations, outputs, path_of, read_yaml
from bridgelib.pipeline.params import KEYS
from bridgelib.pipeline.paths import PARAMS, PIPELINE, REQUIREMENTS, TEMPLATE
from bridgelib.pipeline.program import remove
from bridgelib.pipeline.record import LOCK
from bridgelib.pipeline.watch import PIN
from bridgelib.pipeline.yaml_text import YamlText

_RELEASED = read_yaml(Path(__file__).with_name("released.yaml"))
_FILES, _LINES, _PATHS = _RELEASED["files"], _RELEASED["lines"], [*_RELEASED["paths"], *_RELEASED["files"]]
_STAGES, _PACKAGE_MARK = ("stages",), "stages/__init__.py"
_OLD_IMPORT = re.compile(r"^\s*(from|import) (stages\.harness|bridgelib\.)", re.MULTILINE)


def upgrade(project: Path) -> list[str]:
    """Returns what was done, and what is left to the user. If a file cannot be merged, none is changed."""
    if not (project / PIPELINE).exists() or not (project / PARAMS).exists():
        raise BridgeError(f"There is no {PIPELINE} or {PARAMS} here. Run this in the project's root.")
    if (project / "pyproject.toml").exists() and b'name = "bridgelib"' in (project / "pyproject.toml").read_bytes():
        raise BridgeError("This is a clone of bridgelib itself, which follows a release with `git pull`.")
    installed, old = metadata.version("bridgelib"), read_yaml(project / PIPELINE).get("stages", {})
    pin = PIN.search((project / REQUIREMENTS).read_text("utf-8")) if (project / REQUIREMENTS).exists() else None
    if pin and Version(pin[1]) > Version(installed):
        raise BridgeError(f"This project is for bridgelib {pin[1]}, which is newer than the installed {installed}.")
    if not old.keys() & declarations().keys():
        raise BridgeError(f"{PIPELINE} has none of bridgelib's stages. `bridgelib init` starts a project.")
    known = [
        Path(path_of(out)) for stage in old.values() for kind in ("outs", "metrics") for out in stage.get(kind, ())
    ]
    for out in outputs():
        if os.path.lexists(project / out) and out not in known:
            raise BridgeError(f"{out} is now an output, which DVC deletes before its stage. Move it, and try again.")

    unedited = [name for name, own in _FILES.items() if _short_digest(project / name) in own]
    texts = {str(PIPELINE): _pipeline(project), str(PARAMS): _params(project)}
    texts[str(REQUIREMENTS)], notes = scaffold.requirements(project)
    texts |= {
        name: scaffold.template(name)
        for name in scaffold.presets()
        if name in unedited or not (project / name).exists()
    }
    texts |= {name: _without(scaffold.with_lines(project / name, scaffold.template(name))) for name in scaffold.LISTS}
    if (workflow := project / scaffold.WORKFLOW).exists():
        texts[scaffold.WORKFLOW] = re.sub(r"pip install .*bridgelib\[.*", scaffold.INSTALL, workflow.read_text("utf-8"))
    if _PACKAGE_MARK in unedited and any(
        str(path.relative_to(project)) not in unedited for path in project.glob("stages/*.py")
    ):
        texts[_PACKAGE_MARK] = ""  # The user's own scripts stay a package.
    gone = [name for name in unedited if name not in texts]
    if "copy_library" in old:
        gone += [name for name in ("bridgelib", ".links") if os.path.lexists(project / name)]
        if (project / LOCK).exists() and "copy_library" in read_yaml(project / LOCK).get("stages", {}):
            (lock := YamlText((project / LOCK).read_text("utf-8"))).replace(_STAGES, "copy_library", "")
            texts[LOCK] = str(lock)

    changed = [
        name
        for name, text in texts.items()
        if not (project / name).exists() or (project / name).read_text("utf-8") != text
    ]
    for name in gone:
        remove(project / name)
    for folder in sorted({folder for name in gone for folder in (project / name).parents if project in folder.parents})[
        ::-1
    ]:
        remove(folder / "__pycache__")
        if not any(folder.iterdir()):
            folder.rmdir()
    for name in sorted(changed, key=lambda name: name == str(PIPELINE)):  # Last, so that a broken run can be repeated.
        write_bytes((project / name).resolve(), texts[name].encode())
    if not changed + gone:
        return [f"The project is already at bridgelib {installed}."]
    removed = [f"Removed {', '.join(sorted({name.partition('/')[0] for name in gone}))}: what bridgelib had put there."]
    return [
        f"Updated {', '.join(changed)}.",
        *(removed if gone else ()),
        *notes,
        *_left_to_do(project),
        f"The project is at bridgelib {installed}. Run `dvc repro`, then `git add --all` and commit.",
    ]


def _short_digest(path: Path) -> str | None:
    return file_digest(path)[:12] if path.is_file() else None


def _without(text: str) -> str:
    return "".join(line for line in text.splitlines(keepends=True) if line.strip() not in _LINES)


def _params(project: Path) -> str:
    """New settings come with their defaults and comments."""
    values, theirs = read_yaml(project / PARAMS), YamlText((project / PARAMS).read_text("utf-8"))
    ours = YamlText(scaffold.template(PARAMS))

    def fill(parents: tuple[str, ...], defaults: dict[str, Any], present: dict[str, Any]) -> None:
        before = None
        for key, default in defaults.items():
            if key not in present:
                theirs.insert(parents, before, ours.block(parents, key))
            elif isinstance(default, dict) and present[key] and isinstance(present[key], dict):
                fill((*parents, key), default, present[key])
            before = key

    fill((), read_yaml(TEMPLATE / PARAMS), values)
    return str(theirs)


def _pipeline(project: Path) -> str:
    """bridgelib's stages are replaced where they stand."""
    old, theirs = read_yaml(project / PIPELINE), YamlText(_without((project / PIPELINE).read_text("utf-8")))
    new, ours = read_yaml(TEMPLATE / PIPELINE), YamlText(scaffold.template(PIPELINE))
    wanted = {name: stage for name, stage in old["stages"].items() if name != "copy_library"}
    blocks = dict.fromkeys(old["stages"].keys() - wanted.keys(), "")
    for name in declarations():
        if name in wanted and not re.search(rf"-m (stages\.|bridgelib stage ){name}\b", str(wanted[name].get("cmd"))):
            raise BridgeError(f"Your stage {name} has the name of one of bridgelib's. Rename it, and try again.")
        stage, block = new["stages"][name], ours.block(_STAGES, name)
        wanted[name] = _with_additions(stage, wanted.get(name, stage))
        if wanted[name] != stage or ("*all_params" in block and "&all_params" not in blocks["report"]):
            block = yaml.safe_dump(
                {name: wanted[name]}, sort_keys=False, allow_unicode=True, default_flow_style=None, width=116
            )
        comments = re.findall(r"(?:^|\s)(#.*)", theirs.block(_STAGES, name)) if name in old["stages"] else []
        blocks[name] = "".join(f"{one}\n" for one in comments if one not in block and one not in _LINES) + block

    # From the last line up, so that the earlier blocks stay where they were found.
    for name, span in reversed(theirs.spans(_STAGES).items()):
        if name in blocks:
            theirs.replace_lines(span, blocks[name])
    try:
        for before, name in zip([None, *declarations()], declarations(), strict=False):
            if name not in old["stages"]:
                theirs.insert(_STAGES, before, f"\n{blocks[name]}" if before else blocks[name])
        merged = str(theirs) + "".join(f"\n{ours.block((), key)}" for key in new if key not in old)
        if yaml.safe_load(merged)["stages"] == wanted:
            return merged
    except yaml.YAMLError:
        pass
    raise BridgeError(
        f"{PIPELINE} cannot be merged, so nothing was changed. If your stages use an anchor of bridgelib's, write its "
        "value out in them, and try again."
    )


def _with_additions(stage: dict[str, Any], theirs: dict[str, Any]) -> dict[str, Any]:
    """One of bridgelib's stages, with what the user added to it: options, dependencies, or more on its command line."""

    def ours(kind: str, entry: Any) -> bool:
        if kind == "params":
            return isinstance(entry, str) and entry.partition(".")[0] in KEYS
        return any(Path(path_of(entry)).is_relative_to(one) for one in (*outputs(), *_PATHS))

    merged = stage | theirs
    commands = [re.sub(r"-m stages\.(\w+)", rf"{COMMAND} \1", one) for one in _listed(theirs["cmd"])]
    merged["cmd"] = commands if isinstance(theirs["cmd"], list) else commands[0]
    for kind in ("params", "deps", "outs", "metrics"):
        options = {path_of(entry): entry for entry in theirs.get(kind, ()) if isinstance(entry, dict)}
        entries = [options.get(path_of(entry), entry) for entry in stage.get(kind, ())]
        merged[kind] = entries + [one for one in theirs.get(kind, ()) if not ours(kind, one) and one not in entries]
    return {key: value for key, value in merged.items() if value != []}


def _listed(command: str | list[str]) -> list[str]:
    return command if isinstance(command, list) else [command]


def _left_to_do(project: Path) -> list[str]:
    notes = [
        f"{name} has edits of yours, so it was kept. It no longer runs: see docs/extending.md in bridgelib."
        for name in _FILES
        if name.startswith("stages/") and (project / name).exists() and (project / name).stat().st_size
    ]
    for name, stage in read_yaml(project / PIPELINE)["stages"].items():
        deps = [Path(path_of(dep)) for dep in stage.get("do", stage).get("deps", ())]
        for dep in deps:
            if not (project / dep).exists() and any(dep.is_relative_to(one) for one in _PATHS):
                notes.append(f"Your stage {name} depends on {dep}, which is gone. Take that out of {PIPELINE}.")
            elif (
                dep.suffix == ".py"
                and (project / dep).is_file()
                and _OLD_IMPORT.search((project / dep).read_text("utf-8", "replace"))
            ):
                notes.append(f"{dep} imports a module that may have moved. bridgelib's changelog lists the new places.")
    return notes
