"""The built wheel, outside any checkout."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from bridgelib.core.errors import BridgeError
from bridgelib.pipeline.scaffold import create_project
from tests.faults import contents
from tests.pipeline.project import ROOT, Project, write_classes


def installed(wheel, folder):
    """A new environment's folder of packages, and its PATH."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    # The dependencies are borrowed, which saves gigabytes. A folder added this way brings no editable install with it.
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    subprocess.run(
        [folder / "bin/python", "-m", "pip", "--quiet", "install", "--no-deps", "--ignore-installed", wheel], check=True
    )
    return packages, f"{folder / 'bin'}:{Project(folder).environment['PATH']}"


def test_a_new_project_holds_no_code_and_runs_the_same_in_a_clone_with_another_environment(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "pip", "--quiet", "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT], check=True
    )
    (wheel,) = tmp_path.glob("*.whl")
    outside, project, clone = (Project(tmp_path / name) for name in ("", "project", "clone"))
    write_classes(project.folder / "my classes", each=3)
    project.environment["PATH"] = outside.environment["PATH"] = installed(wheel, tmp_path / "first")[1]
    outside.run("bridgelib", "init", "project", "--classes", "project/my classes")
    project.set(comparison={"baselines": []})
    project.run("dvc", "repro")
    project.commit()
    assert {task: scores["accuracy"] for task, scores in project.metrics().items()} == {"adapter": 100}
    assert " blue " in project.run(
        "bridgelib", "classify", "--model", "data/models/classifier", "my classes/blue/0.png"
    )
    assert not list(project.folder.rglob("*.py"))
    assert (
        f"bridgelib[pipeline]=={project.run('bridgelib', '--version').split()[1]}\n"
        in (project.folder / "requirements.txt").read_text()
    )
    project.run("git", "grep", "--fixed-strings", str(tmp_path), fails=True)

    outside.run("git", "clone", "--quiet", "project", "clone")
    shutil.rmtree(tmp_path / "first")
    packages, clone.environment["PATH"] = installed(wheel, tmp_path / "second")
    shutil.copytree(project.folder / ".dvc/cache", clone.folder / ".dvc/cache")
    clone.run("dvc", "checkout")
    assert clone.stages_run("repro") == []
    with (packages / "bridgelib/report/verdict.py").open("a") as file:
        file.write("MENDED = True\n")
    assert clone.stages_run("repro") == ["report"]
    clone.edit("requirements.txt", "bridgelib[pipeline]==", "bridgelib[pipeline]==0.")
    assert "Run `bridgelib upgrade`" in clone.run("dvc", "repro", fails=True)


def test_init_never_overwrites(tmp_path):
    (tmp_path / "params.yaml").write_text("mine")
    (tmp_path / ".gitignore").write_text("secret")
    (tmp_path / "requirements.txt").write_text("numpy==1.0  # mine\n")
    before = contents(tmp_path)
    with pytest.raises(BridgeError, match="already has params.yaml"):
        create_project(tmp_path, {})
    assert contents(tmp_path) == before
    (tmp_path / "params.yaml").unlink()
    create_project(tmp_path, {})
    assert (tmp_path / ".gitignore").read_text().splitlines()[0] == "secret"
    assert [line for line in (tmp_path / "requirements.txt").read_text().splitlines() if "numpy" in line] == [
        "numpy==1.0  # mine"
    ]
