"""The decorators that make a function a stage."""

import json
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, get_type_hints

from bridgelib.core.distributed import Ranks
from bridgelib.core.errors import BridgeError
from bridgelib.core.formats import digest, file_digest
from bridgelib.core.nested import flattened, selected
from bridgelib.core.program import STARTED
from bridgelib.pipeline import launch, machine, paths, tracking, work
from bridgelib.pipeline.code import code_digest, read_modules
from bridgelib.pipeline.composition import Request, requests
from bridgelib.pipeline.declaration import Declaration, declarations
from bridgelib.pipeline.params import read_params
from bridgelib.pipeline.program import clear_errors, remove, under_dvc
from bridgelib.pipeline.recorder import recorder

type Metrics = Mapping[str, Any] | None


@dataclass(frozen=True)
class Job:
    declaration: Declaration
    params: dict[str, Any]
    checkpoint: Path  # for this stage with exactly these settings, code and data
    ranks: Ranks  # only the main one writes the outputs
    log: Callable[[str, float, int], None] = lambda name, value, step: None


type Function = Callable[[Any, Job], Metrics]


def stage(function: Function, *, parallel: bool = False) -> Callable[[], None]:
    """`function` gets its declared params as the dataclass that its first argument names. It may return metrics."""

    def main() -> None:
        name = Path(function.__code__.co_filename).stem
        with clear_errors(name):
            asked = requests(declarations()[name], get_type_hints(function)["settings"])
            processes = max((request.settings.runtime.processes for request in asked if parallel), default=0)
            if processes and not launch.is_rank() and (processes > 1 or launch.machines() > 1):
                return launch.run(["stage", name, *sys.argv[1:]], processes)
            with launch.joined([name, *sys.argv[1:]]) as ranks:
                for request in asked:
                    _run(function, declarations()[name], request, ranks)
        return None

    return main


parallel_stage = partial(stage, parallel=True)  # runs on each of runtime.processes ranks


def fingerprint(declaration: Declaration, overrides: list[str]) -> str:
    """Of all that decides a stage's result, as it is now: settings, code and data."""
    content = {str(dep): _content(dep) for dep in declaration.deps if dep.parent != paths.WATCHED_CODE}
    return digest([selected(read_params(), declaration.params), overrides, content, _code(declaration)])


def _run(function: Function, declaration: Declaration, request: Request, ranks: Ranks) -> None:
    if missing := [dep for dep in declaration.deps if not dep.exists() and paths.WATCHED not in dep.parents]:
        raise BridgeError(f"{missing[0]} does not exist yet. Run `dvc repro {declaration.name}`.")
    if under_dvc() and json.loads((paths.WATCHED_CODE / f"{declaration.name}.json").read_bytes()) != _code(declaration):
        raise BridgeError("The code or a package has changed since the stage `watch` ran. Run `dvc repro`.")
    inputs = fingerprint(declaration, request.overrides)
    job = Job(declaration, request.params, work.checkpoint(declaration.name, inputs), ranks)
    if ranks.is_main:
        work.tidy(declaration.name)
        for out in declaration.outs:
            remove(out)
    launch.require_one_project(ranks, inputs)
    if not ranks.is_main:
        function(request.settings, job)
        return

    resumed_from = work.other_machines(job.checkpoint, machine.description(ranks.world_size))
    tags = {"stage": declaration.name, "fingerprint": inputs, "processes": str(ranks.world_size)}
    tags |= tracking.origins(declaration.upstream())
    with tracking.started(run := recorder(), tracking.STAGES, declaration.name, job.params, tags):
        for key, value in flattened(function(request.settings, replace(job, log=run.log)) or {}).items():
            run.log(key, value)
        # DVC hashes a stage's inputs after it ends, and would record an edit made meanwhile as used.
        if fingerprint(declaration, request.overrides) != inputs:
            raise BridgeError("Its code, settings or inputs changed while this stage ran. Run it again.")
        if (record := paths.MACHINES / f"{declaration.name}.json") in declaration.outs:
            machine.FORMAT.save_json(record, machine.description(ranks.world_size) | {"resumed_from": resumed_from})
        run.tag(tracking.origins(declaration.outs) | {"hardware": machine.hardware()})
        run.log("seconds", time.monotonic() - STARTED)
    work.retire(job.checkpoint)


def _code(declaration: Declaration) -> dict[str, Any]:
    return code_digest(f"stages.{declaration.name}", read_modules())


def _content(dep: Path) -> dict[str, str]:
    # A feature store's manifest holds its shards' digests, which saves reading them.
    files = list(dep.glob("_store.json")) or [dep, *dep.rglob("*")]
    return {str(file): file_digest(file) for file in files if file.is_file()}
