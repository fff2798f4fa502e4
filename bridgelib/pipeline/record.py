"""A run as Git records it, in dvc.lock and metrics.json, and how two of them compare."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import yaml

from bridgelib.core.errors import BridgeError, first_line
from bridgelib.core.nested import flattened
from bridgelib.pipeline import paths
from bridgelib.report.metrics import Tolerances

LOCK, METRICS = "dvc.lock", str(paths.METRICS)


@dataclass(frozen=True)
class Record:
    deps: dict[str, dict[str, str]]  # stage -> path -> MD5, in the order in which the stages first ran
    outs: dict[str, dict[str, str]]
    metrics: dict[str, float]

    @classmethod
    def of(cls, project: Path) -> Record:
        try:
            stages = yaml.safe_load((project / LOCK).read_bytes())["stages"]
            metrics = flattened(json.loads((project / METRICS).read_bytes()))
        except (yaml.YAMLError, ValueError, KeyError, TypeError) as error:
            raise BridgeError(
                f"{LOCK} or {METRICS} cannot be read, as after a merge conflict: {first_line(error)}"
            ) from error
        deps, outs = (
            {name: {entry["path"]: entry.get("md5") for entry in stage.get(kind, ())} for name, stage in stages.items()}
            for kind in ("deps", "outs")
        )
        return cls(deps, outs, metrics)

    def outdated_inputs(self, watched: dict[str, str]) -> dict[str, list[str]]:
        """For each stage, the inputs that an earlier one has made again since, or that `watched` gives another MD5."""
        made = {path: md5 for outs in self.outs.values() for path, md5 in outs.items()} | watched
        return {
            name: [path for path in deps if made.get(path, deps[path]) != deps[path]]
            for name, deps in self.deps.items()
        }


def compare(recorded: Record, rebuilt: Record, tolerances: Tolerances) -> str:
    """With the same inputs on the same machine, a stage must reproduce its recorded output. Returns what held."""
    differing: dict[str, str] = {}  # path -> the stage that made it
    for name, outs in rebuilt.outs.items():
        changed = [path for path in outs if outs[path] != recorded.outs[name].get(path)]
        results = [path for path in changed if not within(path, [str(paths.MACHINES)])]
        if results and results == changed and not any(within(dep, differing) for dep in rebuilt.deps[name]):
            raise BridgeError(
                f"The first stage that differs is {name}: {', '.join(results)}. Its inputs and its machine are the "
                "recorded ones, so it depends on something else, such as a random number without a seed."
            )
        differing |= dict.fromkeys(results, name)
    if not differing:
        return f"All {len(rebuilt.outs)} stages gave the recorded bytes."

    first = next(iter(differing.values()))
    lead = f"The first stage that differs is {first}, which was recorded with other hardware, packages or processes."
    if breaches := tolerances.breaches(recorded.metrics, rebuilt.metrics):
        raise BridgeError("\n  ".join([f"{lead} These metrics moved too far:", *breaches]))
    return f"{lead} The metrics are within their tolerances."


def within(path: str, folders: Iterable[str]) -> bool:
    return any(PurePosixPath(path).is_relative_to(folder) for folder in folders)
