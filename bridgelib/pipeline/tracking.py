"""MLflow: a run for each stage that executes, and one complete run for each experiment."""

import json
import logging
import os
import shutil
import subprocess
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from bridgelib.core.errors import first_line
from bridgelib.core.nested import flattened
from bridgelib.core.program import was_interrupted, without_interrupts
from bridgelib.data.corpus import DIGEST_FILE
from bridgelib.pipeline import machine, paths

logger = logging.getLogger(__name__)
EXPERIMENTS = os.environ.get("MLFLOW_EXPERIMENT_NAME", "bridgelib")
STAGES = f"{EXPERIMENTS}-stages"
_SECONDS_BETWEEN_WRITES = 2.0
_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_DISABLE_AGENT_HINT": "true",
    "MLFLOW_LOGGING_LEVEL": "WARNING",
    # MLflow's own defaults wait minutes for a server that is down.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
}


@contextmanager
def started(run: Any, experiment: str, name: str, params: Mapping[str, Any], tags: Mapping[str, str]) -> Iterator[None]:
    """Start `run`, a Run or a Recorder, and end it with the block, however that ends."""
    status = "FINISHED"
    try:
        run.start(experiment, name, params, circumstances() | dict(tags))
        yield
    except BaseException:
        status = "KILLED" if was_interrupted() else "FAILED"
        raise
    finally:
        run.end(status)


class Run:
    def __init__(self, *, optional: bool = False) -> None:
        """If it is `optional`, a store that is down costs only the run."""
        for key, value in _DEFAULTS.items():
            os.environ.setdefault(key, value)
        import mlflow

        self._mlflow, self._optional = mlflow, optional
        self.id: str | None = None  # None while there is no run to write to
        self._waiting: list[Any] = []
        self._written = 0.0

    def start(self, experiment: str, name: str, params: Mapping[str, Any], tags: Mapping[str, str]) -> None:
        uri = os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{paths.ROOT / 'mlflow.db'}"
        # By default, a local store's artifacts would go under a --temp experiment's folder, and be deleted with it.
        artifacts = None if uri.startswith(("http", "databricks")) else (paths.ROOT / "mlruns" / experiment).as_uri()
        paths.WORK.mkdir(exist_ok=True)
        with FileLock(paths.WORK / "mlflow.lock"), self._writing():  # Two processes that create one store race.
            self.client = self._mlflow.MlflowClient(uri)
            found = self.client.get_experiment_by_name(experiment)
            if found and found.lifecycle_stage == "deleted":
                self.client.restore_experiment(found.experiment_id)
            experiment_id = found.experiment_id if found else self.client.create_experiment(experiment, artifacts)
            self.id = self.client.create_run(experiment_id, run_name=name, tags=dict(tags)).info.run_id
            entries = [self._mlflow.entities.Param(key, str(value)) for key, value in flattened(params).items()]
            self.client.log_batch(self.id, params=entries)

    def log(self, name: str, value: float, step: int = 0) -> None:
        self._waiting.append(self._mlflow.entities.Metric(name, value, int(time.time() * 1000), step))
        if time.monotonic() - self._written > _SECONDS_BETWEEN_WRITES:
            self._flush()

    def log_all(self, metrics: Mapping[str, float]) -> None:
        for name, value in metrics.items():
            self.log(name, value)
        self._flush()

    def _flush(self) -> None:
        waiting, self._waiting = self._waiting, []
        with self._writing():
            if self.id:
                self.client.log_batch(self.id, metrics=waiting)
        self._written = time.monotonic()

    def tag(self, tags: Mapping[str, str]) -> None:
        with self._writing():
            for key, value in tags.items() if self.id else ():
                self.client.set_tag(self.id, key, value)

    def end(self, status: str) -> None:
        with self._writing():
            if run := self.id:
                try:
                    self._flush()
                finally:
                    self.client.set_terminated(run, status)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """Ctrl-C waits: halfway through a write, it could leave a run open or a new store broken."""
        with without_interrupts():
            try:
                yield
            except Exception as error:  # Each kind of store fails in its own way.
                if not self._optional:
                    raise
                logger.warning("MLflow does not answer, so this stage goes on without it: %s", first_line(error))
                self.id = None


def experiment_name() -> str:
    return os.environ.get("DVC_EXP_NAME", "workspace")


def circumstances() -> dict[str, str]:
    """The tags that say at what commit, and on what machine, a run was made."""
    commit = os.environ.get("DVC_EXP_BASELINE_REV")
    if not commit and shutil.which("git"):
        command = ["git", "-C", str(paths.ROOT), "rev-parse", "--verify", "--quiet", "HEAD"]
        commit = subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()
    versions = machine.versions("bridgelib", "dvc", "hydra-core", "mlflow")
    return (
        ({"mlflow.source.git.commit": commit} if commit else {})
        | {"dvc.experiment": experiment_name(), "hardware": machine.hardware()}
        | {f"version.{name}": version for name, version in versions.items()}
    )


def origins(outputs: Collection[Path]) -> dict[str, str]:
    """The tags that give the revision of each model, and the digest of each corpus, among `outputs`."""
    files = {"model.encoder": paths.ENCODER, "model.lm": paths.LM, "model.start": paths.START}
    files |= {f"data.{task.name}": task.corpus / DIGEST_FILE for task in paths.TASKS}
    tags = {}
    for tag, path in files.items():
        made = (path in outputs or path.parent in outputs) and path.exists()
        if made and ((fields := json.loads(path.read_bytes())).get("digest") or fields.get("id")):
            tags[tag] = fields.get("digest") or f"{fields['id']}@{fields['revision']}"
    return tags
