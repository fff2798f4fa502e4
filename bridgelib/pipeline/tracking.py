"""MLflow: a run for each stage that executes, and one complete run for each experiment."""

import logging
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from filelock import FileLock

from bridgelib.core.errors import first_line
from bridgelib.core.nested import flattened
from bridgelib.pipeline.provenance import circumstances
from bridgelib.pipeline.work import ROOT, WORK

logger = logging.getLogger(__name__)
EXPERIMENTS = os.environ.get("MLFLOW_EXPERIMENT_NAME", "bridgelib")
STAGES = f"{EXPERIMENTS}-stages"
_SECONDS_BETWEEN_WRITES = 2.0


class Run:
    """One MLflow run. It raises whatever the store raises."""

    def __init__(self, experiment: str, name: str, params: Mapping[str, Any], tags: Mapping[str, str]) -> None:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        os.environ.setdefault("MLFLOW_DISABLE_AGENT_HINT", "true")
        os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "WARNING")
        # The defaults wait minutes for a server that is down.
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "20")
        from mlflow import MlflowClient
        from mlflow.entities import Param

        uri = os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{ROOT / 'mlflow.db'}"
        WORK.mkdir(exist_ok=True)
        with FileLock(WORK / "mlflow.lock"):  # Two processes that create one store or experiment race.
            self.client = MlflowClient(uri)
            # By default, a local store's artifacts would go under a --temp experiment's folder, and be deleted with it.
            artifacts = None if uri.startswith(("http", "databricks")) else (ROOT / "mlruns" / experiment).as_uri()
            found = self.client.get_experiment_by_name(experiment)
            if found and found.lifecycle_stage == "deleted":
                self.client.restore_experiment(found.experiment_id)
            experiment_id = found.experiment_id if found else self.client.create_experiment(experiment, artifacts)
        self.id = self.client.create_run(experiment_id, run_name=name, tags=circumstances() | dict(tags)).info.run_id
        self.client.log_batch(self.id, params=[Param(key, str(value)) for key, value in flattened(params).items()])
        self._waiting: list[Any] = []
        self._written = 0.0

    def log(self, name: str, value: float, step: int = 0) -> None:
        from mlflow.entities import Metric

        self._waiting.append(Metric(name, value, int(time.time() * 1000), step))
        if time.monotonic() - self._written > _SECONDS_BETWEEN_WRITES:
            self._write()

    def tag(self, tags: Mapping[str, str]) -> None:
        for key, value in tags.items():
            self.client.set_tag(self.id, key, value)

    def end(self, status: str) -> None:
        self._write()
        self.client.set_terminated(self.id, status)

    def _write(self) -> None:
        self.client.log_batch(self.id, metrics=self._waiting)
        self._waiting, self._written = [], time.monotonic()


class StageRun:
    """A stage's run. A store that is down costs the record, never the stage's work."""

    def __init__(self, stage: str, params: Mapping[str, Any], fingerprint: str) -> None:
        self._run: Run | None = None
        self._stage, self._params, self._tags = stage, params, {"stage": stage, "fingerprint": fingerprint}

    def start(self, tags: Mapping[str, str]) -> None:
        """Until this is called, nothing is recorded."""
        with self._tolerantly():
            self._run = Run(STAGES, self._stage, self._params, self._tags | dict(tags))

    def tag(self, tags: Mapping[str, str]) -> None:
        with self._tolerantly():
            if self._run:
                self._run.tag(tags)

    def log(self, name: str, value: float, step: int = 0) -> None:
        with self._tolerantly():
            if self._run:
                self._run.log(name, value, step)

    def end(self, status: str) -> None:
        with self._tolerantly():
            if self._run:
                self._run.end(status)

    @contextmanager
    def _tolerantly(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Each kind of store fails in its own way.
            logger.warning("MLflow does not answer, so this stage goes on without it: %s", first_line(error))
            self._run = None
