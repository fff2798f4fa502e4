"""Log the experiment as one complete MLflow run, whichever stages DVC ran, skipped or restored."""

import json
from typing import Any

from bridgelib.core.errors import BridgeError, first_line
from bridgelib.core.formats import write_bytes
from bridgelib.core.nested import flattened
from bridgelib.pipeline import paths, provenance
from bridgelib.pipeline.all_params import Settings
from bridgelib.pipeline.declaration import declarations, is_off
from bridgelib.pipeline.stage import Job, joining_stage
from bridgelib.pipeline.tracking import EXPERIMENTS, STAGES, Run
from bridgelib.report.results import CURVE


@joining_stage
def main(settings: Settings, job: Job) -> None:
    metrics, tags = flattened(json.loads(paths.METRICS.read_bytes())), provenance.origins(job.declaration.deps)
    curves = [
        CURVE.load_json(path) for path in (paths.ALIGN_CURVE, paths.TRAIN_CURVE, paths.LORA_CURVE) if not is_off(path)
    ]
    try:
        run = Run(EXPERIMENTS, provenance.experiment_name(), job.params, tags)
        stages = _stage_runs(run)
        run.tag({f"hardware.{name}": data.tags["hardware"] for name, data in stages.items()})
        seconds = {f"seconds.{name}": data.metrics["seconds"] for name, data in stages.items()}
        for name, value in (metrics | seconds).items():
            run.log(name, value)
        for name, points in (item for curve in curves for item in curve.items()):
            for step, value in points:
                run.log(name, value, step)
        for artifact in (paths.REPORT, paths.METRICS):
            run.client.log_artifact(run.id, str(artifact))
        run.end("FINISHED")
    except Exception as error:  # Each kind of store fails in its own way.
        raise BridgeError(
            f"All results are saved, but MLflow did not take them. `dvc repro` will try again. {first_line(error)}"
        ) from error
    write_bytes(paths.RECEIPT, b"This experiment is in MLflow.\n")


def _stage_runs(run: Run) -> dict[str, Any]:
    """For each stage, the data of the run that made the outputs that stand now."""
    found, experiment = {}, run.client.get_experiment_by_name(STAGES)
    for name, declaration in declarations().items() if experiment else ():
        query = f"tags.fingerprint = '{declaration.fingerprint()}' and attributes.status = 'FINISHED'"
        for latest in run.client.search_runs([experiment.experiment_id], query, max_results=1):
            found[name] = latest.data
    return found


if __name__ == "__main__":
    main()
