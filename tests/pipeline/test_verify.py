"""`bridgelib verify` on the real pipeline, and each way to fail it on a pipeline of two quick stages."""

import json
import shutil
import subprocess
from itertools import permutations

import pytest
import yaml

from bridgelib.core.nested import flattened
from bridgelib.pipeline.declaration import declarations
from bridgelib.report.metrics import Tolerances
from tests.pipeline.project import ROOT, Project

WORKFLOW = ROOT / ".github/workflows/verify.yml"
PIPELINE = """
stages:
  draw:
    cmd: python draw.py
    params: [size]
    deps: [draw.py]
    outs: [data/number.txt, data/machines/draw.json]
  score:
    cmd: python score.py
    deps: [score.py, data/number.txt]
    metrics: [{data/reports/metrics.json: {cache: false}}]
"""
DRAW = """
import os, pathlib, random, yaml
random.seed(0)
size, drift = yaml.safe_load(open("params.yaml"))["size"], os.environ.get("DRIFT", "0")
pathlib.Path("data/machines").mkdir(parents=True, exist_ok=True)
pathlib.Path("data/machines/draw.json").write_text(drift)
pathlib.Path("data/number.txt").write_text(str(50 / size + random.random() / 1000 + float(drift)))
"""
SCORE = """
import json, os
os.makedirs("data/reports", exist_ok=True)
metrics = {"adapter": {"accuracy": float(open("data/number.txt").read()), "scored": 400}}
json.dump(metrics, open("data/reports/metrics.json", "w"))
"""


def test_the_pipeline_rebuilds_from_nothing_to_the_same_bytes(project):
    before = project.count_runs("bridgelib")
    output = project.run("bridgelib", "verify")
    assert "16 images, 16 of them new" in output
    assert f"All {len(declarations())} stages gave the recorded bytes." in output
    assert project.count_runs("bridgelib") == before
    assert project.run("git", "status", "--porcelain") == ""


def test_a_change_to_code_or_data_makes_the_lock_stale_and_a_comment_does_not(project):
    project.edit("bridgelib/adapter/ridge.py", "\n_ANCHOR_RIDGE", "\n# A comment\n_ANCHOR_RIDGE")
    assert "dvc.lock is fresh" in project.run("bridgelib", "verify", "--no-rebuild")
    project.edit("bridgelib/adapter/ridge.py", "_ANCHOR_RIDGE = 0.1", "_ANCHOR_RIDGE = 0.2")
    assert "is fit_adapter: its code or a package changed" in project.run(
        "bridgelib", "verify", "--no-rebuild", fails=True
    )
    (image := project.folder.parent / "classes/red/0.png").rename(moved := image.with_name("moved.png"))
    try:
        assert "is prepare_classes: a change to the classes" in project.run(
            "bridgelib", "verify", "--no-rebuild", fails=True
        )
    finally:
        moved.rename(image)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("toy"))
    (project.folder / ".dvc").mkdir()
    for name in (".dvc/config", ".dvc/.gitignore"):
        shutil.copy(ROOT / name, project.folder / name)
    for name, text in {"dvc.yaml": PIPELINE, "draw.py": DRAW, "score.py": SCORE, "params.yaml": "size: 1\n"}.items():
        (project.folder / name).write_text(text)
    project.run("git", "init", "--quiet")
    assert "No run is recorded" in project.run("bridgelib", "verify", fails=True)
    project.run("dvc", "repro")
    project.commit()
    return project


@pytest.fixture
def toy(recorded, tmp_path):
    recorded.run("git", "clone", "--quiet", ".", str(tmp_path / "clone"))
    return Project(tmp_path / "clone")


def test_a_new_clone_passes(toy):
    assert "Running stage" not in toy.run("bridgelib", "verify", "--no-rebuild")
    assert "All 2 stages gave the recorded bytes." in toy.run("bridgelib", "verify")


def test_data_from_dvc_add_reaches_the_rebuild(toy):
    (toy.folder / "photos").mkdir()
    (toy.folder / "photos/a.jpg").write_text("a picture")
    (toy.folder / "draw.py").write_text(DRAW + "open('photos/a.jpg')")
    toy.run("sh", "-c", "dvc add photos && dvc repro")
    toy.commit()
    assert "All 2 stages gave the recorded bytes." in toy.run("bridgelib", "verify")


def test_an_unseeded_stage_fails_however_little_the_metrics_move(toy):
    (toy.folder / "draw.py").write_text(DRAW.replace("random.seed(0)", ""))
    toy.run("dvc", "repro")
    toy.commit()
    assert "The first stage that differs is draw: data/number.txt" in toy.run("bridgelib", "verify", fails=True)


def test_another_machine_is_held_to_the_tolerances(toy):
    assert "within their tolerances" in toy.run("bridgelib", "verify", DRIFT="3.9")
    output = toy.run("bridgelib", "verify", fails=True, DRIFT="4.1")
    assert "differs is draw" in output
    assert "adapter.accuracy: 50.0" in output


@pytest.mark.parametrize(
    ("change", "allowed"),
    [
        ({"val_loss": 2.04, "cider": 215, "low.cider": 50}, True),
        ({"val_loss": 2.06}, False),
        ({"wrong_image_cost": 1.19}, True),
        ({"wrong_image_cost": 1.21}, False),
        ({"cider": 217}, False),
        ({"scored": 101}, False),
        ({"new": 1}, False),
    ],
)
def test_each_kind_of_metric_has_its_own_tolerance(change, allowed):
    recorded = {"val_loss": 2.0, "wrong_image_cost": 1.0, "cider": 200, "low.cider": 150, "scored": 100}
    both = (flattened({"captions": metrics}) for metrics in (recorded, recorded | change))
    assert (Tolerances().breaches(*both) == []) == allowed


def test_the_losses_that_three_real_machines_gave_for_the_demo_pass_for_each_other():
    names = ("captions.val_loss", "captions.val_loss_wrong_image", "captions.wrong_image_cost")
    machines = [(0.2959, 2.0732, 1.7773), (0.2648, 2.1634, 1.8987), (0.2751, 2.3084, 2.0334)]
    for pair in permutations(machines, 2):
        assert Tolerances().breaches(*(dict(zip(names, losses, strict=True)) for losses in pair)) == []


@pytest.mark.parametrize(
    ("file", "text", "named"),
    [
        ("params.yaml", "size: 2\n", "draw: size is modified"),
        ("score.py", SCORE + "# edited\n", "score: score.py is modified"),
        ("dvc.yaml", PIPELINE.replace("python score", "python -u score"), "score: changed command"),
        ("dvc.yaml", PIPELINE + "  more:\n    cmd: echo\n    deps: [score.py]\n", "more: "),
        ("data/reports/metrics.json", json.dumps({"adapter": {"accuracy": 99}}), "score: data/reports/metrics.json"),
    ],
)
def test_a_stale_lock_fails_before_any_rebuilding(toy, file, text, named):
    (toy.folder / file).write_text(text)
    output = toy.run("bridgelib", "verify", fails=True)
    assert f"dvc.lock is stale. The first stage that differs is {named}" in output
    assert "Running stage" not in output


def test_a_damaged_record_is_a_clear_error(toy):
    (toy.folder / "dvc.lock").write_text("<<<<<<< HEAD\nschema: '2.0'\n")
    assert "as after a merge conflict" in toy.run("bridgelib", "verify", fails=True)


def test_a_lock_from_half_a_run_is_stale(toy):
    toy.set(size=2)
    toy.run("dvc", "repro", "draw")
    assert "stale. The first stage that differs is score: data/number.txt" in toy.run("bridgelib", "verify", fails=True)


def test_a_failed_queued_experiment_fails_though_dvc_exits_with_0(toy):
    toy.run("dvc", "exp", "run", "--queue", "--name", "broken", "-S", "size=0")
    assert subprocess.run(["dvc", "exp", "run", "--run-all"], cwd=toy.folder, env=toy.environment).returncode == 0
    assert "Queued experiments failed: broken." in toy.run("bridgelib", "verify", fails=True)


def test_the_workflow_writes_both_diffs_to_the_job_summary(toy, tmp_path):
    steps = yaml.safe_load(WORKFLOW.read_text())["jobs"]["verify"]["steps"]
    toy.set(size=2)
    toy.run("dvc", "repro")
    toy.commit()
    for step in [step for step in steps if "run" in step and "pip install" not in step["run"]]:
        toy.run("bash", "-eo", "pipefail", "-c", step["run"], BASE="HEAD~", GITHUB_STEP_SUMMARY=str(tmp_path / "page"))
    page = " ".join((tmp_path / "page").read_text().split())
    assert "| params.yaml | size | 1 | 2 |" in page
    assert "| adapter.accuracy | 50.0" in page
    assert page.endswith("All 2 stages gave the recorded bytes.")


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
def test_actionlint_accepts_our_workflow_and_a_new_projects(tmp_path):
    Project(tmp_path).run("bridgelib", "init", ".")
    theirs = tmp_path / WORKFLOW.relative_to(ROOT)
    assert "pip install --requirement requirements.txt" in theirs.read_text()
    subprocess.run(["actionlint", WORKFLOW, theirs], check=True)
