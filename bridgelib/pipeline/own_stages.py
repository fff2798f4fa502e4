"""The stages that users add to dvc.yaml. DVC itself is asked about them, so they may take any of its forms."""

import logging
import os
import re
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from bridgelib.core.errors import BridgeError
from bridgelib.core.formats import digest
from bridgelib.core.nested import flattened
from bridgelib.pipeline import paths
from bridgelib.pipeline.declaration import declarations, read_yaml
from bridgelib.pipeline.params import KEYS, read_params
from bridgelib.pipeline.program import under_dvc

_SECONDS_BETWEEN_LOOKS = 0.02


def require_keys_are_read() -> None:
    """A key of params.yaml that no stage declares or uses is a typo."""

    def unread(keys: list[str], pipeline: str | Path) -> list[str]:
        text = str(read_yaml(Path(pipeline)))
        return [key for key in keys if not re.search(rf"(?:'|\${{\s*){re.escape(key)}\b(?![/-])", text)]

    unknown = [str(key) for key in read_params() if key not in KEYS]
    if unknown and _pipeline_has_more():
        unknown = unread(unknown, paths.PIPELINE)
    for stage in _stages() if unknown else ():
        whole = any(Path(dep.fs_path) == paths.PARAMS.absolute() and not dep.params for dep in stage.params)
        unknown = [] if whole else unread(unknown, stage.path)
    if unknown:
        raise BridgeError(
            f"{paths.PARAMS} has the key {unknown[0]}, which no stage reads. The keys are {', '.join(sorted(KEYS))}. "
            f"If it is for a stage of your own, list it under that stage's params in {paths.PIPELINE}."
        )


def inputs_digest() -> str | None:
    """Of what these stages read from outside the pipeline. An experiment that changes only that gets a run too."""
    if not _pipeline_has_more():
        return None
    made = [Path(out.fs_path) for stage in _repo().index.stages if stage.cmd for out in stage.outs]

    def from_outside(dep: Any) -> bool:
        path = Path(dep.fs_path or "")
        return dep.protocol == "local" and not any(path.is_relative_to(out) or out.is_relative_to(path) for out in made)

    def hashes(stage: Any) -> list[str]:
        return [str(dep.get_hash().value) for dep in stage.deps if from_outside(dep) and dep.exists]

    return digest({stage.addressing: [stage.cmd, hashes(stage)] for stage in _stages()})


def params() -> dict[str, Any]:
    """One from a file of their own has that file's name before it."""
    found = flattened({key: value for key, value in read_params().items() if key not in KEYS})
    for dep in (dep for stage in _stages() for dep in stage.params if dep.exists):
        if (path := os.path.relpath(dep.fs_path)) != str(paths.PARAMS):
            found |= flattened(dep.read_params(flatten=False), f"{path}/")
    return {_as_name(name): value for name, value in found.items()}


def log_metrics(taken: set[str], log: Callable[[dict[str, float]], None]) -> None:
    """Give their metrics to `log`. A name that is `taken`, or that comes twice, has its file's name before it.

    DVC runs stages in the order of dvc.yaml, so some may be yet to come, and it has no hook for the end of a run.
    Then a copy of this process stays behind, and logs when DVC is done.
    """
    import psutil
    from dvc.fs import localfs
    from dvc.utils.serialize import load_path

    root, shown = Path.cwd(), _repo().metrics.show().get("", {}).get("data", {})
    if not (files := {root / name for name in shown} - {root / paths.METRICS}):
        return
    changed = list(filter(_will_run, _stages()))
    stale = {Path(out.fs_path) for stage in changed for out in stage.outs}
    began, found = (root / paths.WATCHED).stat().st_ctime if changed else 0, {}

    def look() -> None:
        """An experiment's folder is deleted as DVC ends, so each file is read as soon as it is there."""
        for path in (path for top in files for path in [top, *top.rglob("*")]):
            with suppress(Exception):  # It may be missing, a folder, or half written.
                if stale.isdisjoint([path, *path.parents]) or path.stat().st_ctime >= began:
                    found[path] = flattened(load_path(str(path), localfs))

    if not (changed and under_dvc()):
        look()
        log(_named(found, taken, root))
        return
    dvc = next(process for process in psutil.Process().parents() if "DVC_STAGE" not in process.environ())
    if not os.fork():
        try:
            with suppress(psutil.NoSuchProcess, FileNotFoundError):
                while root.exists() and dvc.status() != psutil.STATUS_ZOMBIE:
                    look()
                    time.sleep(_SECONDS_BETWEEN_LOOKS)
            look()
            log(_named(found, taken, root))
        finally:
            os._exit(0)


def _will_run(stage: Any) -> bool:
    """`stage.changed()` would say the same, but it needs DVC's lock."""
    return bool(stage.always_changed or stage.changed_stage() or any(one.status() for one in stage.deps + stage.outs))


def _named(found: dict[Path, dict[str, Any]], taken: set[str], root: Path) -> dict[str, float]:
    uses = Counter([*taken, *(name for metrics in found.values() for name in metrics)])
    return {
        _as_name(name if uses[name] == 1 else f"{os.path.relpath(path, root)}/{name}"): value
        for path, metrics in found.items()
        for name, value in metrics.items()
        if isinstance(value, int | float)
    }


def _as_name(text: str) -> str:
    """MLflow allows few signs in a name, and nothing that reads as a way out of a folder."""
    return re.sub(r"[^\w.\-/ ]|\.\.|^[./]|/$|/(?=[./])", "_", text)


def _pipeline_has_more() -> bool:
    """A quick look, which saves most projects the time that DVC takes to import."""
    pipeline = read_yaml(paths.PIPELINE)
    return bool(pipeline.get("stages", {}).keys() - declarations().keys() or pipeline.keys() & {"metrics", "params"})


def _stages() -> list[Any]:
    return [stage for stage in _repo().index.stages if stage.cmd and stage.addressing not in declarations()]


@cache
def _repo() -> Any:
    from dvc.repo import Repo

    logging.getLogger("dvc").setLevel(logging.ERROR)
    return Repo()
