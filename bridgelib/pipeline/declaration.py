"""What each of bridgelib's stages reads and writes.

It comes from the release's own dvc.yaml, so nothing that users add to theirs can confuse a stage.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from bridgelib.core.errors import BridgeError, first_line
from bridgelib.pipeline import paths

COMMAND = "-m bridgelib stage"  # what runs one of them, after `python`


@dataclass(frozen=True)
class Declaration:
    name: str
    deps: list[Path]
    params: list[str]
    outs: list[Path]

    @property
    def sections(self) -> list[str]:
        """The top-level keys of its params."""
        return list(dict.fromkeys(key.partition(".")[0] for key in self.params))

    def upstream(self) -> set[Path]:
        """Its inputs, and all that they were made from."""
        makers = {out: other for other in declarations().values() for out in other.outs}
        found: set[Path] = set()
        waiting = list(self.deps)
        while waiting:
            if (dep := waiting.pop()) not in found:
                found.add(dep)
                waiting += [more for out in makers.keys() & {dep, *dep.parents} for more in [out, *makers[out].deps]]
        return found


@cache
def declarations() -> dict[str, Declaration]:
    return {
        name: Declaration(
            name,
            _paths(entry.get("deps", [])),
            [key for key in entry.get("params", []) if isinstance(key, str)],
            _paths(entry["outs"] + entry.get("metrics", [])),
        )
        for name, entry in read_yaml(paths.TEMPLATE / paths.PIPELINE)["stages"].items()
        if f"{COMMAND} {name}" in str(entry.get("cmd"))
    }


def script(stage: str) -> Path:
    return paths.TEMPLATE / "stages" / f"{stage}.py"


def outputs() -> list[Path]:
    return [out for declaration in declarations().values() for out in declaration.outs]


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        return dict(yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader)) or {})
    except (yaml.YAMLError, TypeError, ValueError) as error:
        raise BridgeError(f"{path.name} cannot be read, as after a merge conflict: {first_line(error)}") from error


def path_of(entry: str | dict[str, Any]) -> str:
    """An entry of `deps` or `outs` is a path, or a path with options."""
    return entry if isinstance(entry, str) else next(iter(entry))


def _paths(entries: Iterable[str | dict[str, Any]]) -> list[Path]:
    return [Path(path_of(entry)) for entry in entries]
