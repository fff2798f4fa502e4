import signal
import sys

from tests.pipeline.project import Project

STAGE = """
import os
from bridgelib.core.program import start_quickly
from bridgelib.pipeline import tracking
from bridgelib.pipeline.recorder import recorder

start_quickly()
with tracking.started(run := recorder(), "stages", "whole", {"a": {"b": 1}}, {}):
    for step in range(3000):
        run.log("loss", 1 / (1 + step), step)
    run.tag({"colour": "red"})
import torch._dynamo  # This loads Triton, where that is installed.
"""


def test_all_that_a_stage_logged_is_stored_when_it_exits_and_it_exits_quietly(tmp_path):
    project = Project(tmp_path)
    assert project.run(sys.executable, "-c", STAGE) == ""
    run = project.runs("stages")["whole"]
    assert (run.info.status, run.data.params, run.data.tags["colour"]) == ("FINISHED", {"a.b": "1"}, "red")
    assert len(project.mlflow().get_metric_history(run.info.run_id, "loss")) == 3000


def test_a_stage_does_not_wait_for_a_fork_that_waits_for_it(tmp_path):
    fork = """
import select
reading, writing = os.pipe()
if not os.fork():
    os.close(writing)
    print("ended" if select.select([reading], [], [], 60)[0] else "stuck", flush=True)
    os._exit(0)
"""
    assert Project(tmp_path).run(sys.executable, "-c", STAGE + fork).endswith("ended\n")


def test_the_run_of_a_stage_that_is_killed_is_closed(tmp_path):
    project, killing = Project(tmp_path), f"os.kill(os.getpid(), {signal.SIGKILL})"
    project.run(sys.executable, "-c", STAGE.replace('run.tag({"colour": "red"})', killing), fails=True)
    run = project.runs("stages")["whole"]
    assert (run.info.status, run.data.metrics["loss"]) == ("KILLED", 1 / 3000)
