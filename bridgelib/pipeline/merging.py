"""Merge a release's dvc.yaml and params.yaml into a project's, as text, so that its comments and layout stay."""

import re
from pathlib import Path
from typing import Any

import yaml

from bridgelib.core.errors import BridgeError
from bridgelib.core.nested import flattened
from bridgelib.pipeline import scaffold
from bridgelib.pipeline.declaration import COMMAND, declarations, outputs, path_of, read_yaml
from bridgelib.pipeline.params import KEYS
from bridgelib.pipeline.paths import PARAMS, PIPELINE, TEMPLATE
from bridgelib.pipeline.yaml_text import YamlText

RELEASED = read_yaml(Path(__file__).with_name("released.yaml"))
RELEASED_PATHS = [*RELEASED["paths"], *RELEASED["files"]]
_STAGES = ("stages",)


def without_released_lines(text: str) -> str:
    return "".join(line for line in text.splitlines(keepends=True) if line.strip() not in RELEASED["lines"])


def merged_params(project: Path) -> str:
    """New settings come with their defaults and comments. So do those that were left at a default that has changed."""
    values, theirs = read_yaml(project / PARAMS), YamlText((project / PARAMS).read_text("utf-8"))
    ours = YamlText(scaffold.template(PARAMS))

    outdated = outdated_defaults(project)

    def fill(parents: tuple[str, ...], defaults: dict[str, Any], present: dict[str, Any]) -> None:
        before = None
        for key, default in defaults.items():
            if key not in present:
                theirs.insert(parents, before, ours.block(parents, key))
            elif ".".join([*parents, key]) in outdated:
                theirs.set_value(parents, key, default)
            elif isinstance(default, dict) and present[key] and isinstance(present[key], dict):
                fill((*parents, key), default, present[key])
            before = key

    fill((), read_yaml(TEMPLATE / PARAMS), values)
    return str(theirs)


def outdated_defaults(project: Path) -> list[str]:
    """The settings that a project of 0.1.0 has left at a default that has since changed."""
    if "copy_library" not in read_yaml(project / PIPELINE)["stages"]:
        return []
    values = flattened(read_yaml(project / PARAMS))
    return [name for name, old in RELEASED["defaults"].items() if values.get(name) == old]


def merged_pipeline(project: Path) -> str:
    """bridgelib's stages are replaced where they stand."""
    old, theirs = (
        read_yaml(project / PIPELINE),
        YamlText(without_released_lines((project / PIPELINE).read_text("utf-8"))),
    )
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
        blocks[name] = (
            "".join(f"{one}\n" for one in comments if one not in block and one not in RELEASED["lines"]) + block
        )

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
        return any(Path(path_of(entry)).is_relative_to(one) for one in (*outputs(), *RELEASED_PATHS))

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
