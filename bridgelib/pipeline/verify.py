"""Rebuild a project from nothing, in a scratch copy, and hold it to its recorded run."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bridgelib.core.errors import BridgeError
from bridgelib.core.nested import flattened
from bridgelib.pipeline import paths
from bridgelib.pipeline.record import LOCK, METRICS, Record, compare, within
from bridgelib.report.metrics import Tolerances

# These would lead the rebuild to the project's own checkpoints, features, MLflow store or Git repository.
_NOT_INHERITED = ("DVC_ROOT", "DVC_EXP_", "MLFLOW_TRACKING_URI", "GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")


def verify(project: Path, tolerances: Tolerances, *, rebuild: bool = True) -> str:
    """Returns what held, or raises. No output or record of the project's changes."""
    if not (project / "dvc.yaml").exists():
        raise BridgeError("There is no dvc.yaml here. Run this in the project's root.")
    files = _output(project, "git", "ls-files", "-z").split("\0")
    if missing := [name for name in (LOCK, METRICS) if name not in files or not (project / name).exists()]:
        raise BridgeError(f"No run is recorded: Git has no {missing[0]}. Run `dvc repro`, and commit.")
    recorded = Record.of(project)
    _require_no_failed_experiment(project)
    _require_fresh(project, recorded)
    if not rebuild:
        return f"{LOCK} is fresh, and no queued experiment failed. Nothing was rebuilt."

    with tempfile.TemporaryDirectory(prefix="bridgelib-verify-") as folder:
        scratch = Path(folder, "project")
        _copy(project, [name for name in files if name not in (LOCK, METRICS)], scratch)
        environment = _environment() | {"BRIDGELIB_DATA_ROOT": str(project.resolve())}
        command = ["dvc", "repro", "--no-run-cache", "--no-commit"]
        if subprocess.run(command, cwd=scratch, env=environment, stdout=sys.stderr, check=False).returncode:
            raise BridgeError("The rebuild failed, as shown above. It has only the data and what Git tracks.")
        return compare(recorded, Record.of(scratch), tolerances)


def _copy(project: Path, files: list[str], scratch: Path) -> None:
    """The files as they are now, committed or not. Data from `dvc add` is linked."""
    for name in files:
        if (project / name).is_file():
            (scratch / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(project / name, scratch / name)
        if (data := name.removesuffix(".dvc")) != name and (project / data).exists():
            (scratch / data).symlink_to((project / data).resolve())
    _output(scratch, "git", "init", "--quiet")


def _require_fresh(project: Path, recorded: Record) -> None:
    """Outputs may be missing, as in a new clone. Everything else must be what dvc.lock says."""
    status = json.loads(_output(project, "dvc", "status", "--json", "dvc.yaml"))
    made = [path for outs in recorded.outs.values() for path in outs]
    made += [path for findings in status.values() for path in _states(findings, "changed outs")]
    # In a process of its own, which in a checkout imports that checkout's code, as its stages do.
    watched = _output(project, sys.executable, "-m", "bridgelib.pipeline.watch") if "watch" in recorded.outs else "{}"
    outdated = recorded.outdated_inputs(json.loads(watched))
    for name in outdated | status:
        changes = [*_changes(status.get(name, []), made), *map(_explained, outdated.get(name, ["the stage is new"]))]
        if changes:
            raise BridgeError(
                f"{LOCK} is stale. The first stage that differs is {name}: {', '.join(changes)}. "
                "Run `dvc repro`, and commit."
            )


def _states(findings: list[str | dict[str, Any]], kind: str) -> dict[str, str]:
    """From `dvc status --json`: a finding is a phrase, or holds paths and params with their states."""
    return flattened(next((one[kind] for one in findings if isinstance(one, dict) and kind in one), {}))


def _changes(findings: list[str | dict[str, Any]], made: list[str]) -> Iterator[str]:
    if "changed command" in findings:
        yield "changed command"
    for path, state in (_states(findings, "changed deps") | _states(findings, "changed outs")).items():
        if path == METRICS or not within(path, made):
            yield f"{path.replace('params.yaml.', '')} is {state}"


def _explained(path: str) -> str:
    if not within(path, [str(paths.WATCHED)]):
        return path
    return (
        "its code or a package changed"
        if within(path, [str(paths.WATCHED_CODE)])
        else f"a change to the {Path(path).stem}"
    )


def _require_no_failed_experiment(project: Path) -> None:
    """`dvc exp run --run-all` exits with 0 whatever became of them."""
    queue = _output(project, "dvc", "queue", "status")
    if failed := re.findall(r"^[0-9a-f]{7} +(\S+).* Failed *$", queue, re.MULTILINE):
        raise BridgeError(
            f"Queued experiments failed: {', '.join(failed)}. `dvc queue logs NAME` says why, and "
            "`dvc queue remove --failed` forgets them."
        )


def _output(folder: Path, *command: str) -> str:
    result = subprocess.run(command, cwd=folder, env=_environment(), capture_output=True, text=True, check=False)
    if result.returncode:
        raise BridgeError(f"`{' '.join(command)}` failed: {result.stderr.strip()}")
    return result.stdout


def _environment() -> dict[str, str]:
    """DVC, and the `python` that it runs, are this environment's."""
    kept = {key: value for key, value in os.environ.items() if not key.startswith(_NOT_INHERITED)}
    return kept | {"PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)])}
