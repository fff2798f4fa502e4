"""Log the experiment as one complete MLflow run, whichever stages DVC ran, skipped or restored."""

import json

from bridgelib.core.formats import write_bytes
from bridgelib.pipeline import paths
from bridgelib.pipeline.experiment import log_experiment
from bridgelib.pipeline.params import Params
from bridgelib.pipeline.stage import Job, stage
from bridgelib.report.results import load_curves


@stage
def main(settings: Params, job: Job) -> None:
    curves = load_curves(paths.ALIGN_CURVE, paths.TRAIN_CURVE, paths.LORA_CURVE)
    log_experiment(job, json.loads(paths.METRICS.read_bytes()), curves, artifacts=[paths.REPORT, paths.METRICS])
    write_bytes(paths.RECEIPT, b"This experiment is in MLflow.\n")


if __name__ == "__main__":
    main()
