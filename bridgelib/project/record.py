"""A run as Git records it, in dvc.lock and metrics.json, and how two of them compare."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import yaml

from bridgelib.basics.errors import BridgeError
from bridgelib.basics.nested import flattened

LOCK, METRICS = "dvc.lock", "data/reports/metrics.json"
LINKS, _MACHINES = ".links", "data/machines"
_LOSS_WORDS = ("loss", "cost")


@dataclass(frozen=True)
class Tolerance:
    """How far a metric may move where the bytes cannot be the same."""

    nats: float
    points: float

    def allows(self, name: str, recorded: float, rebuilt: float) -> bool:
        # CIDEr can pass 100, and its allowance then grows with it.
        is_loss = any(word in name for word in _LOSS_WORDS)
        return abs(rebuilt - recorded) <= (self.nats if is_loss else self.points * max(1, recorded / 100))


@dataclass(frozen=True)
class Record:
    deps: dict[str, dict[str, str]]  # stage -> path -> MD5, in the order in which the stages first ran
    outs: dict[str, dict[str, str]]
    metrics: dict[str, float]

    @classmethod
    def of(cls, project: Path) -> "Record":
        stages = yaml.safe_load((project / LOCK).read_bytes())["stages"]
        deps, outs = (
            {name: {entry["path"]: entry.get("md5") for entry in stage.get(kind, ())} for name, stage in stages.items()}
            for kind in ("deps", "outs")
        )
        return cls(deps, outs, flattened(json.loads((project / METRICS).read_bytes())))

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
    old, new = recorded.metrics, rebuilt.metrics
    if moved := [
        f"  {name}: {old.get(name)} became {new.get(name)}"
        for name in old | new
        if not (name in old and name in new and tolerance.allows(name, old[name], new[name]))
    ]:
        raise BridgeError("\n".join([f"{lead} These metrics moved too far:", *moved]))
    return f"{lead} All {len(old)} metrics are within {tolerance.nats} nats or {tolerance.points} points."


def within(path: str, folders: Iterable[str]) -> bool:
    return any(PurePosixPath(path).is_relative_to(folder) for folder in folders)
