"""The decorator that makes a function a stage."""

import json
import logging
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_type_hints

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from bridgelib.basics.errors import BridgeError, first_line
from stages import STARTED_NS
from stages.harness import links, work
from stages.harness.declaration import PARAMS, Declaration, declarations, is_off, read_params, switch_off
from stages.harness.tracking import StageRun, flattened

Metrics = Mapping[str, Any] | None
_HYDRA = {
    "defaults": [
        "settings",
        {"override hydra/job_logging": "none"},
        {"override hydra/hydra_logging": "none"},
        "_self_",
    ],
    "hydra": {"run": {"dir": "."}, "sweep": {"dir": ".work/sweeps"}, "output_subdir": None, "job": {"chdir": False}},
}


class HalfIsOff(Exception):
    """Raised by a stage that has nothing to do. The stages that follow from it then do nothing either."""


@dataclass(frozen=True)
class Job:
    declaration: Declaration
    params: dict[str, Any]
    checkpoint: Path  # for this stage with exactly these settings, code and data
    log: Callable[[str, float, int], None]


def stage(function: Callable[[Any, Job], Metrics], *, joins_halves: bool = False) -> Callable[[], None]:
    """`function` gets its declared params as the dataclass that its first argument names. It may return metrics."""

    def main() -> None:
        name = Path(function.__code__.co_filename).stem
        _show_messages()
        try:
            declaration = _checked_declaration(name)
            declared, schema = declaration.values(), get_type_hints(function)["settings"]
            store = ConfigStore.instance()
            store.store("settings", OmegaConf.merge(OmegaConf.structured(schema), _as_text(declared)))
            store.store("stage", _HYDRA)
            runs: list[tuple[DictConfig, list[str]]] = []
            # The work is done outside Hydra's call, which would wrap each message in a traceback.
            app = hydra.main(config_path=None, config_name="stage", version_base="1.3")
            app(lambda config: runs.append((config, list(HydraConfig.get().overrides.task))))()
            for config, overrides in runs:
                _execute(function, config, overrides, declaration, declared, joins_halves)
        except OmegaConfBaseException as error:
            sys.exit(f"{name}: {PARAMS}, {error.full_key}: {first_line(error)}")
        except (BridgeError, OSError) as error:
            sys.exit(f"{name}: {error}")

    return main


def joining_stage(function: Callable[[Any, Job], Metrics]) -> Callable[[], None]:
    """A stage that runs whichever halves are on."""
    return stage(function, joins_halves=True)


def _execute(
    function: Callable[[Any, Job], Metrics],
    config: DictConfig,
    overrides: list[str],
    declaration: Declaration,
    declared: dict[str, Any],
    joins_halves: bool,
) -> None:
    settings = OmegaConf.to_object(config)
    params: Any = OmegaConf.to_container(config, resolve=True)
    if missing := [dep for dep in declaration.deps if not dep.exists()]:
        raise BridgeError(f"{missing[0]} does not exist yet. Run `dvc repro {declaration.name}`.")
    work.tidy(declaration.name)
    for out in declaration.outs:
        links.remove(out)
    if not joins_halves and any(map(is_off, declaration.deps)):
        return _switch_off(declaration)

    inputs, fingerprint = declaration.files(), declaration.fingerprint(overrides)
    run, status = StageRun(declaration.name, params, fingerprint), "FAILED"
    job = Job(declaration, params, work.checkpoint(declaration.name, fingerprint), run.log)
    try:
        for key, value in flattened(function(settings, job) or {}).items():
            run.log(key, value)
        links.require_unedited({*inputs, *declaration.files()})
        if declaration.values() != declared:
            raise BridgeError(f"{PARAMS} changed while this stage ran, so its result may be stale. Run it again.")
        work.retire(job.checkpoint)
        status = "FINISHED"
    except HalfIsOff:
        _switch_off(declaration)
        status = "FINISHED"
    finally:
        run.log("seconds", (time.time_ns() - STARTED_NS) / 1e9)
        run.end(status)


def _switch_off(declaration: Declaration) -> None:
    # A later stage may depend on one file inside a folder.
    inside = [dep for other in declarations().values() for dep in other.deps if dep.parent in declaration.outs]
    for out in declaration.outs + inside:
        switch_off(out)


def _checked_declaration(name: str) -> Declaration:
    everything = declarations()
    known = {key for declaration in everything.values() for key in declaration.params}
    if unknown := sorted(read_params().keys() - known):
        raise BridgeError(
            f"{PARAMS} has the key {unknown[0]}, which no stage reads. The keys are {', '.join(sorted(known))}."
        )
    return everything[name]


def _as_text(values: dict[str, Any]) -> Any:
    """Keep OmegaConf from reading "${...}" in a prompt or a path as an interpolation."""
    return json.loads(json.dumps(values).replace("${", r"\\${"))


def _show_messages() -> None:
    for name in ("bridgelib", "stages"):
        logger = logging.getLogger(name)
        logger.addHandler(logging.StreamHandler())
        logger.setLevel(logging.INFO)
        logger.propagate = False
