"""The built wheel, outside any checkout."""

import subprocess
import sys
import sysconfig
import venv
from pathlib import Path
from unittest.mock import ANY

import pytest

from bridgelib.core.errors import BridgeError
from bridgelib.pipeline.scaffold import create_project
from tests.faults import contents
from tests.pipeline.imports import ROOT
from tests.pipeline.project import Project
from tests.tiny import picture


def test_an_installed_package_starts_a_project_that_follows_the_library(tmp_path):
    venv.create(environment := tmp_path / "venv", symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": environment}))
    # The dependencies are borrowed, which saves gigabytes. A folder added this way brings no editable install with it.
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT], check=True)
    install = ["install", "--no-deps", "--ignore-installed", *tmp_path.glob("*.whl")]
    subprocess.run([environment / "bin/python", *pip[1:], *install], check=True)
    for colour in ("red", "blue"):
        (tmp_path / "my classes" / colour).mkdir(parents=True)
        for number in range(3):
            picture(number, colour).save(tmp_path / "my classes" / colour / f"{number}.png")

    outside, project = Project(tmp_path), Project(tmp_path / "project")
    for place in (outside, project):
        place.environment["PATH"] = f"{environment / 'bin'}:{place.environment['PATH']}"
    outside.run("bridgelib", "init", "project", "--classes", "my classes")
    project.set(comparison={"baselines": []})
    project.run("dvc", "repro")
    assert project.metrics() == {"adapter": {"accuracy": 100, "zero_shot_accuracy": 100, "scored": ANY}}
    assert " blue " in outside.run(
        "bridgelib", "classify", "--model", "project/data/models/classifier", "my classes/blue/0.png"
    )
    with (packages / "bridgelib/report/verdict.py").open("a") as file:
        file.write("# a new release\n")
    assert project.stages_run("repro") == ["copy_library", "report"]


def test_init_never_overwrites(tmp_path):
    (tmp_path / "params.yaml").write_text("mine")
    (tmp_path / ".gitignore").write_text("secret")
    before = contents(tmp_path)
    with pytest.raises(BridgeError, match="already has params.yaml"):
        create_project(tmp_path, {})
    assert contents(tmp_path) == before
    (tmp_path / "params.yaml").unlink()
    create_project(tmp_path, {})
    assert (tmp_path / ".gitignore").read_text().splitlines()[0] == "secret"
