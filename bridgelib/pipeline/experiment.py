"""An experiment's one complete MLflow run."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from bridgelib.core.errors import BridgeError, first_line
from bridgelib.core.nested import flattened
from bridgelib.pipeline import own_stages, tracking
from bridgelib.pipeline.declaration import declarations
from bridgelib.pipeline.stage import Job, fingerprint


def log_experiment(
    job: Job, metrics: Mapping[str, Any], curves: Mapping[str, Sequence[tuple[int, float]]], artifacts: Sequence[Path]
) -> None:
    """With the params and metrics of the user's own stages, and the time that each of bridgelib's took."""
    params, tags = job.params | own_stages.params(), tracking.origins(job.declaration.deps)
    try:
        with tracking.started(run := tracking.Run(), tracking.EXPERIMENTS, tracking.experiment_name(), params, tags):
            stages = _stage_runs(run.client, job.declaration.name)
            run.tag({f"hardware.{name}": data.tags["hardware"] for name, data in stages.items()})
            values = flattened(metrics) | {f"seconds.{name}": data.metrics["seconds"] for name, data in stages.items()}
            run.log_all(values)
            for name, points in curves.items():
                for step, value in points:
                    run.log(name, value, step)
            for artifact in artifacts:
                run.client.log_artifact(run.id, str(artifact))
        own_stages.log_metrics({*values, *curves}, run.log_all)
    except Exception as error:  # Each kind of store fails in its own way.
        raise BridgeError(
            f"All results are saved, but MLflow did not take them. `dvc repro` will try again. {first_line(error)}"
        ) from error


def _stage_runs(client: Any, running: str) -> dict[str, Any]:
    """For each stage but the `running` one, the data of the run that made the outputs that stand now."""
    found, experiment = {}, client.get_experiment_by_name(tracking.STAGES)
    for name in declarations().keys() - {running} if experiment else ():
        query = f"tags.fingerprint = '{fingerprint(declarations()[name], [])}' and attributes.status = 'FINISHED'"
        for latest in client.search_runs([experiment.experiment_id], query, max_results=1):
            found[name] = latest.data
    return found
