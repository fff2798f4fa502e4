"""What dvc.yaml and params.yaml say about a stage."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from bridgelib.core.errors import BridgeError
from bridgelib.core.formats import digest, file_digest, write_bytes
from bridgelib.core.nested import selected

PIPELINE, PARAMS = Path("dvc.yaml"), Path("params.yaml")
_OFF = b"This half of the pipeline is off.\n"
_STORE_MANIFEST = "_store.json"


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

    def values(self) -> dict[str, Any]:
        """The declared params, and no others."""
        return selected(read_params(), self.params)

    def upstream(self) -> set[Path]:
        """The outputs that its inputs are, or were made from."""
        makers = {out: other for other in declarations().values() for out in other.outs}
        found: set[Path] = set()
        waiting = list(self.deps)
        while waiting:
            dep = waiting.pop()
            for out in makers.keys() & {dep, *dep.parents} - found:
                found.add(out)
                waiting += makers[out].deps
        return found

    def files(self) -> list[Path]:
        return [file for dep in self.deps for file in files_of(dep)]

    def fingerprint(self, overrides: Sequence[str] = ()) -> str:
        """Of all that decides the stage's result: settings, code and data."""
        return digest([self.values(), overrides, {str(dep): _content(dep) for dep in self.deps}])

    def library_digest(self) -> str:
        return digest({str(dep): _content(dep) for dep in self.deps if dep.parts[0] == "bridgelib"})


@cache
def declarations() -> dict[str, Declaration]:
    if not PIPELINE.exists():
        raise BridgeError(f"There is no {PIPELINE} here. Run stages from the project's root.")
    return {
        name: Declaration(
            name, _paths(entry["deps"]), entry.get("params", []), _paths(entry["outs"] + entry.get("metrics", []))
        )
        for name, entry in yaml.safe_load(PIPELINE.read_bytes())["stages"].items()
    }


def read_params() -> dict[str, Any]:
    try:  # OmegaConf, like DVC and unlike PyYAML, reads 1e-3 as a number.
        params: Any = OmegaConf.to_container(OmegaConf.load(PARAMS))
    except (yaml.YAMLError, OmegaConfBaseException) as error:
        raise BridgeError(f"{PARAMS} cannot be read: {error}") from error
    return dict(params)


def switch_off(path: Path) -> None:
    """DVC cannot leave a stage out, so a stage with nothing to do writes a placeholder for each output."""
    write_bytes(_marker(path), _OFF)


def is_off(path: Path) -> bool:
    marker = _marker(path)
    return marker.is_file() and marker.stat().st_size == len(_OFF) and marker.read_bytes() == _OFF


def _marker(path: Path) -> Path:
    return path if path.suffix else path / "off.txt"


def files_of(path: Path) -> list[Path]:
    return (
        [path]
        if path.is_file()
        else sorted(file for file in path.rglob("*") if file.is_file() and "__pycache__" not in file.parts)
    )


def _paths(entries: Iterable[str | dict[str, Any]]) -> list[Path]:
    return [Path(entry if isinstance(entry, str) else next(iter(entry))) for entry in entries]


@cache
def _content(dep: Path) -> dict[str, str]:
    # A feature store's manifest holds its shards' digests, which saves reading them.
    files = [dep / _STORE_MANIFEST] if (dep / _STORE_MANIFEST).exists() else files_of(dep)
    return {str(file): file_digest(file) for file in files}
