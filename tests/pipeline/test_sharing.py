"""Other clones, copies made for experiments, and an MLflow server."""

import shutil
import time
import urllib.request
from contextlib import suppress

from mlflow import MlflowClient

from tests.faults import contents
from tests.pipeline.project import Project, free_port
from tests.tiny import picture


def test_a_second_clone_pulls_every_output_runs_nothing_and_encodes_only_what_is_new(project, tmp_path):
    project.run("dvc", "remote", "add", "--default", "--force", "--local", "shelf", str(tmp_path / "remote"))
    project.run("dvc", "push")
    project.run("git", "clone", "--quiet", ".", str(tmp_path / "clone"))
    clone = Project(tmp_path / "clone")
    clone.run("dvc", "remote", "add", "--default", "--local", "shelf", str(tmp_path / "remote"))
    clone.run("dvc", "pull")
    assert contents(clone.folder / "data") == contents(project.folder / "data")
    assert clone.stages_run("repro") == []
    picture(99, "blue").save(new := project.folder.parent / "classes/blue/new.png")
    try:
        assert "13 images, 1 of them new" in clone.run("dvc", "repro", "extract_classes")
    finally:
        new.unlink()


def test_a_temporary_experiment_reads_ignored_data_in_the_project_and_can_be_applied(project):
    shutil.copytree(project.folder.parent / "classes", inside := project.folder / "data/raw/classes")
    (inside / "red/0.png").unlink()
    try:
        output = project.run("dvc", "exp", "run", "--temp", "--name", "inside", "-S", "data.classes=data/raw/classes")
        assert "11 images, 0 of them new" in output
        assert "Running stage 'train'" not in output
        project.run("dvc", "exp", "apply", "inside")
        assert project.stages_run("repro") == []
        assert ".png" not in project.run(
            "git", "ls-tree", "-r", project.run("dvc", "exp", "list", "--sha-only").split()[-1]
        )
    finally:
        shutil.rmtree(inside.parent)


def test_a_server_that_is_down_costs_no_work_and_gets_the_run_when_it_is_up(project, tmp_path):
    port = free_port()
    uri = f"http://127.0.0.1:{port}"
    project.set(adapter={"shots": 1})
    output = project.run("dvc", "repro", fails=True, MLFLOW_TRACKING_URI=uri)
    assert "goes on without it" in output
    assert "All results are saved" in output

    store = [
        "--backend-store-uri",
        f"sqlite:///{tmp_path}/server.db",
        "--artifacts-destination",
        str(tmp_path / "files"),
    ]
    quiet = {"MLFLOW_MODEL_CATALOG_URI": "", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with project.start("mlflow", "server", "--port", str(port), "--workers", "1", *store, **quiet) as server:
        while server.poll() is None:
            with suppress(OSError), urllib.request.urlopen(f"{uri}/health"):
                break
            time.sleep(0.3)
        assert project.stages_run("repro", MLFLOW_TRACKING_URI=uri) == ["track"]
        client = MlflowClient(uri)
        (run,) = client.search_runs([client.get_experiment_by_name("bridgelib").experiment_id])
        assert run.data.params["adapter.shots"] == "1"
        assert "report.html" in [artifact.path for artifact in client.list_artifacts(run.info.run_id)]
