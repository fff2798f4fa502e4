"""The pipeline in several processes."""

import json
import re
import time

import psutil
import pytest

from bridgelib.core.nested import flattened
from tests.pipeline.project import free_port

PARALLEL = ["extract_captions", "vision_statistics", "align", "train", "evaluate_captions"]


def processes_of(project, stage):
    """The count of each run that worked on the stage's outputs."""
    record = json.loads((project.folder / f"data/machines/{stage}.json").read_text())
    return [machine["processes"] for machine in (*record["resumed_from"], record)]


def test_a_killed_rank_stops_the_job_and_one_process_resumes_it(project):
    loop = project.folder / "bridgelib/captioning/training/loop.py"
    loop.write_text(loop.read_text().replace("checkpoints: float = 30.0", "checkpoints: float = 0.0"))
    project.set(runtime={"processes": 2}, train={"batch_size": 2})
    with project.start("dvc", "repro", "train") as job:
        earlier = set((project.folder / ".work/checkpoints").glob("train-*.safetensors"))
        while set((project.folder / ".work/checkpoints").glob("train-*.safetensors")) <= earlier:
            assert job.poll() is None, job.stdout.read()
            time.sleep(0.1)
        family = psutil.Process(job.pid).children(recursive=True)
        listening = [one.laddr.ip for process in family for one in process.net_connections() if one.status == "LISTEN"]
        assert set(listening) == {"127.0.0.1"}
        next(process for process in family if process.environ().get("RANK") == "1").kill()
        output = job.communicate(timeout=60)[0]
    assert job.returncode
    assert "Rank 1 was killed" in output
    assert "Traceback" not in output
    assert not psutil.wait_procs(family, timeout=5)[1]

    project.set(runtime={"processes": 1})
    output = project.run("dvc", "repro", "train")
    assert re.findall(r"Running stage '(\w+)'|Resuming at step", output) == ["watch", "train", ""]
    assert (processes_of(project, "align"), processes_of(project, "train")) == ([2], [2, 1])


def test_two_machines_give_one_processs_result_and_one_run_a_stage(project):
    expected, before = flattened(project.metrics()), project.count_runs("bridgelib-stages")
    # The address that Debian gives a machine's own name.
    cluster = {"PET_NNODES": "2", "PET_MASTER_ADDR": "127.0.1.1", "PET_MASTER_PORT": str(free_port())}
    cluster |= {"OMP_NUM_THREADS": "1"}
    # One stage after another, as on a second machine, which leaves when the last is done.
    follow = "python -m bridgelib follow && " * len(PARALLEL) + "true"
    with project.start("sh", "-c", follow, **cluster, PET_NODE_RANK="1") as second:
        project.run("dvc", "repro", "--force", "--single-item", *PARALLEL, **cluster, PET_NODE_RANK="0")
        assert second.communicate(timeout=60)[0] == ""
    assert second.returncode == 0
    assert [processes_of(project, stage) for stage in PARALLEL] == [[2]] * len(PARALLEL)
    assert project.count_runs("bridgelib-stages") == before + len(PARALLEL)
    results = json.loads((project.folder / "data/results/captions.json").read_text())
    assert results["systems"]["low"]["metrics"]["val_loss"] == pytest.approx(expected["captions.val_loss"], abs=0.05)
