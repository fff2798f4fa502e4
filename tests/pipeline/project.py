"""A scratch project, driven as a user drives it."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from omegaconf import OmegaConf

from tests.tiny import picture

ROOT = Path(__file__).parents[2]
_PARTS = [
    "bridgelib",
    "stages",
    "conf",
    "dvc.yaml",
    "params.yaml",
    ".dvc/config",
    ".dvc/.gitignore",
    ".dvcignore",
    ".gitignore",
]


class Project:
    def __init__(self, folder):
        self.folder = folder
        inherited = {
            key: value for key, value in os.environ.items() if not key.startswith(("MLFLOW_TRACKING", "GIT_DIR"))
        }
        author = {
            f"GIT_{role}_{field}": "test@example.org" for role in ("AUTHOR", "COMMITTER") for field in ("NAME", "EMAIL")
        }
        self.environment = (
            inherited | author | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        )

    @classmethod
    def copy_of_this_one(cls, folder):
        (folder / ".dvc").mkdir(parents=True)
        for part in _PARTS:
            (shutil.copytree if (ROOT / part).is_dir() else shutil.copy)(ROOT / part, folder / part)
        (project := cls(folder)).run("git", "init", "--quiet")
        return project

    @contextmanager
    def start(self, *command, **environment):
        """Whatever is left of the command when the block ends is killed."""
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "start_new_session": True}
        with subprocess.Popen(command, cwd=self.folder, env=self.environment | environment, **options) as process:
            try:
                yield process
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)

    def run(self, *command, fails=False, **environment):
        with self.start(*command, **environment) as process:
            output = process.communicate(timeout=900)[0]
        assert bool(process.returncode) == fails, output
        assert "Traceback" not in output, output
        return output

    def stages_run(self, *command, **environment):
        """All but `watch`, which always runs."""
        return re.findall(r"Running stage '(?!watch')([\w@]+)'", self.run("dvc", *command, **environment))

    def edit(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        (self.folder / name).write_text(text.replace(old, new, 1))

    def set(self, **params):
        OmegaConf.save(
            OmegaConf.merge(OmegaConf.load(self.folder / "params.yaml"), params), self.folder / "params.yaml"
        )

    def commit(self):
        self.run("git", "add", "--all")
        self.run("git", "commit", "--quiet", "--message", "Record a run")

    def metrics(self):
        return json.loads((self.folder / "data/reports/metrics.json").read_text())

    def mlflow(self):
        from mlflow import MlflowClient

        return MlflowClient(f"sqlite:///{self.folder / 'mlflow.db'}")

    def runs(self, experiment="bridgelib"):
        """The newest run of each name."""
        return {run.info.run_name: run for run in reversed(self._all_runs(experiment))}

    def count_runs(self, experiment):
        return len(self._all_runs(experiment))

    def _all_runs(self, experiment):
        client = self.mlflow()
        return client.search_runs([client.get_experiment_by_name(experiment).experiment_id])


def write_classes(folder, each=4):
    for colour in ("red", "green", "blue"):
        (folder / colour).mkdir(parents=True)
        for number in range(each):
            picture(number, colour).save(folder / colour / f"{number}.png")
    return folder


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]
