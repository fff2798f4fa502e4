"""A run as Git records it, in dvc.lock and metrics.json, and how two of them compare."""

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import yaml

from bridgelib.core.errors import BridgeError, first_line
from bridgelib.core.nested import flattened

LOCK, METRICS = "dvc.lock", "data/reports/metrics.json"
LINKS, _MACHINES = ".links", "data/machines"
_LOSS_WORDS = ("loss", "cost")
_POINTS_AT_ONE_IMAGE = 80  # Over √n, that is two standard errors of an accuracy of 80%.
# The bundle does not use it, and training need not have, so rounding alone can move its scores by a third.
_OTHER_TOKEN_MODE = ("captions.low.", "captions.full.")


@dataclass(frozen=True)
class Tolerance:
    """How far a metric may move where the bytes cannot be the same."""

    nats: float
    points: float | None  # None sets it by the number of images scored

    def breaches(self, recorded: dict[str, float], rebuilt: dict[str, float]) -> list[str]:
        return [
            f"{name}: {recorded.get(name)} became {rebuilt.get(name)}"
            for name in recorded | rebuilt
            if not name.startswith(_OTHER_TOKEN_MODE)
            and not abs(rebuilt.get(name, math.nan) - recorded.get(name, math.nan)) <= self._of(name, recorded)
        ]

    def _of(self, name: str, recorded: dict[str, float]) -> float:
        scored = f"{name.partition('.')[0]}.scored"
        if name == scored or name not in recorded:
            return 0.0
        if any(word in name for word in _LOSS_WORDS):
            return self.nats
        points = (
            _POINTS_AT_ONE_IMAGE / math.sqrt(recorded.get(scored, math.inf)) if self.points is None else self.points
        )
        return points * max(1, recorded[name] / 100)  # CIDEr can pass 100.


@dataclass(frozen=True)
class Record:
    deps: dict[str, dict[str, str]]  # stage -> path -> MD5, in the order in which the stages first ran
    outs: dict[str, dict[str, str]]
    metrics: dict[str, float]

    @classmethod
    def of(cls, project: Path) -> "Record":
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

    def outdated_inputs(self) -> dict[str, list[str]]:
        """For each stage, the inputs that an earlier stage has made again since."""
        made = {path: md5 for outs in self.outs.values() for path, md5 in outs.items()}
        return {
            name: [path for path in deps if made.get(path, deps[path]) != deps[path]]
            for name, deps in self.deps.items()
        }


def compare(recorded: Record, rebuilt: Record, tolerance: Tolerance) -> str:
    """A stage owes the recorded bytes if its machine and inputs are the recorded ones. Returns what held."""
    differing: dict[str, str] = {}  # path -> the stage that made it
    for name, outs in rebuilt.outs.items():
        changed = [path for path in outs if outs[path] != recorded.outs[name].get(path) and not within(path, [LINKS])]
        results = [path for path in changed if not within(path, [_MACHINES])]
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
    if breaches := tolerance.breaches(recorded.metrics, rebuilt.metrics):
        raise BridgeError("\n  ".join([f"{lead} These metrics moved too far:", *breaches]))
    return f"{lead} The metrics are within their tolerances."


def within(path: str, folders: Iterable[str]) -> bool:
    return any(PurePosixPath(path).is_relative_to(folder) for folder in folders)
