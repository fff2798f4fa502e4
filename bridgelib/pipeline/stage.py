"""The decorators that make a function a stage."""

import logging
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, get_type_hints

from omegaconf.errors import OmegaConfBaseException

from bridgelib.core.distributed import Ranks
from bridgelib.core.errors import BridgeError, first_line
from bridgelib.core.nested import flattened
from bridgelib.pipeline import launch, links, machine, paths, provenance, work
from bridgelib.pipeline.declaration import PARAMS, Declaration, declarations, is_off, read_params, switch_off
from bridgelib.pipeline.settings import Request, requests
from bridgelib.pipeline.tracking import StageRun
from stages import STARTED_NS

Metrics = Mapping[str, Any] | None


class HalfIsOff(Exception):
    """Raised by a stage that has nothing to do. The stages that follow from it then do nothing either."""


@dataclass(frozen=True)
class Job:
    declaration: Declaration
    params: dict[str, Any]
    checkpoint: Path  # for this stage with exactly these settings, code and data
    ranks: Ranks  # only the one that leads writes the outputs
    log: Callable[[str, float, int], None] = lambda name, value, step: None


Function = Callable[[Any, Job], Metrics]


def stage(function: Function, *, joins_halves: bool = False, parallel: bool = False) -> Callable[[], None]:
    """`function` gets its declared params as the dataclass that its first argument names. It may return metrics."""

    def main() -> None:
        name = Path(function.__code__.co_filename).stem
        _show_messages()
        try:
            declaration = _checked_declaration(name)
            asked = requests(declaration, get_type_hints(function)["settings"])
            if not joins_halves and any(map(is_off, declaration.deps)):
                _run_each(_nothing, declaration, asked, parallel)
            elif parallel and (processes := _processes_to_launch(asked)):
                launch.run(name, processes)
            else:
                _run_each(function, declaration, asked, parallel)
        except OmegaConfBaseException as error:
            sys.exit(f"{name}: {PARAMS}, {error.full_key}: {first_line(error)}")
        except (BridgeError, OSError) as error:
            sys.exit(f"{name}: {error}")

    return main


joining_stage = partial(stage, joins_halves=True)  # runs whichever halves are on
parallel_stage = partial(stage, parallel=True)  # runs on each of runtime.processes ranks


def _nothing(settings: Any, job: Job) -> None:
    raise HalfIsOff


def _processes_to_launch(asked: list[Request]) -> int:
    """0 if this process does the work itself."""
    processes = max((request.settings.runtime.processes for request in asked), default=0)
    return processes if not launch.under_torchrun() and (processes > 1 or launch.spans_machines()) else 0


def _run_each(function: Function, declaration: Declaration, asked: list[Request], parallel: bool) -> None:
    if launch.under_torchrun():
        if not parallel:
            raise BridgeError("This stage runs in one process. Start it without torchrun.")
        launch.meet([declaration.name, *sys.argv[1:]])
    for request in asked:
        _run(function, declaration, request, launch.ranks())
    if launch.under_torchrun():
        launch.leave()


def _run(function: Function, declaration: Declaration, request: Request, ranks: Ranks) -> None:
    if missing := [dep for dep in declaration.deps if not dep.exists()]:
        raise BridgeError(f"{missing[0]} does not exist yet. Run `dvc repro {declaration.name}`.")
    fingerprint = declaration.fingerprint(request.overrides)
    job = Job(declaration, request.params, work.checkpoint(declaration.name, fingerprint), ranks)
    if ranks.is_main:
        work.tidy(declaration.name)
        for out in declaration.outs:
            links.remove(out)
    launch.require_one_project(ranks, fingerprint)
    if ranks.is_main:
        _lead(function, request, job, fingerprint)
    elif function is not _nothing:
        function(request.settings, job)


def _lead(function: Function, request: Request, job: Job, fingerprint: str) -> None:
    declaration, status = job.declaration, "FAILED"
    inputs, run = declaration.files(), StageRun(declaration.name, job.params, fingerprint)
    resumed_from = work.other_machines(job.checkpoint, machine.description(job.ranks.world_size))
    try:
        if function is not _nothing:
            run.start(provenance.origins(declaration.upstream()) | {"processes": str(job.ranks.world_size)})
        for key, value in flattened(function(request.settings, replace(job, log=run.log)) or {}).items():
            run.log(key, value)
        links.require_unedited({*inputs, *declaration.files()})
        if declaration.values() != request.written:
            raise BridgeError(f"{PARAMS} changed while this stage ran, so its result may be stale. Run it again.")
        if (record := paths.MACHINES / f"{declaration.name}.json") in declaration.outs:
            machine.FORMAT.save_json(record, machine.description(job.ranks.world_size) | {"resumed_from": resumed_from})
        run.tag(provenance.origins(declaration.outs) | {"hardware": machine.hardware()})
        status = "FINISHED"
    except HalfIsOff:
        _switch_off(declaration)
        status = "FINISHED"
    finally:
        run.log("seconds", (time.time_ns() - STARTED_NS) / 1e9)
        run.end(status)
    work.retire(job.checkpoint)


def _switch_off(declaration: Declaration) -> None:
    # A later stage may depend on one file inside a folder.
    inside = [dep for other in declarations().values() for dep in other.deps if dep.parent in declaration.outs]
    for out in declaration.outs + inside:
        if out.parent == paths.LINKS:
            links.watch(out, [])
        else:
            switch_off(out)


def _checked_declaration(name: str) -> Declaration:
    everything = declarations()
    known = {key for declaration in everything.values() for key in declaration.sections}
    if unknown := sorted(read_params().keys() - known):
        raise BridgeError(
            f"{PARAMS} has the key {unknown[0]}, which no stage reads. The keys are {', '.join(sorted(known))}."
        )
    return everything[name]


def _show_messages() -> None:
    for name in ("bridgelib", "stages"):
        logger = logging.getLogger(name)
        logger.addHandler(logging.StreamHandler())
        logger.setLevel(logging.INFO if launch.ranks().is_main else logging.ERROR)
        logger.propagate = False
