"""Log the experiment as one complete MLflow run, whichever stages DVC ran, skipped or restored."""

import json
import os

from bridgelib.backbone import Backbone
from bridgelib.basics.errors import BridgeError, first_line
from bridgelib.basics.formats import write_bytes
from bridgelib.corpus.table import Corpus
from bridgelib.evaluation.results import CURVE
from stages.harness import paths
from stages.harness.all_params import Settings
from stages.harness.declaration import declarations, is_off
from stages.harness.stage import Job, joining_stage
from stages.harness.tracking import EXPERIMENTS, STAGES, Run, flattened


@joining_stage
def main(settings: Settings, job: Job) -> None:
    metrics, tags = flattened(json.loads(paths.METRICS.read_bytes())), _provenance()
    curves = [
        CURVE.load_json(path) for path in (paths.ALIGN_CURVE, paths.TRAIN_CURVE, paths.LORA_CURVE) if not is_off(path)
    ]
    try:
        run = Run(EXPERIMENTS, os.environ.get("DVC_EXP_NAME", "workspace"), job.params, tags)
        for name, value in (metrics | _durations(run)).items():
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


def _provenance() -> dict[str, str]:
    models = {"encoder": paths.ENCODER, "lm": paths.LM}
    corpora = {"captions": paths.CAPTION_CORPUS, "classes": paths.CLASS_CORPUS}
    pinned = {role: Backbone.load(path) for role, path in models.items() if not is_off(path)}
    return {f"model.{role}": f"{model.id}@{model.revision}" for role, model in pinned.items()} | {
        f"data.{half}": Corpus.load(path).digest() for half, path in corpora.items() if not is_off(path)
    }


def _durations(run: Run) -> dict[str, float]:
    """How long each stage took when it made the outputs that stand now."""
    seconds, experiment = {}, run.client.get_experiment_by_name(STAGES)
    for name, declaration in declarations().items() if experiment else ():
        query = f"tags.fingerprint = '{declaration.fingerprint()}' and attributes.status = 'FINISHED'"
        for found in run.client.search_runs([experiment.experiment_id], query, max_results=1):
            seconds[f"seconds.{name}"] = found.data.metrics["seconds"]
    return seconds


if __name__ == "__main__":
    main()
