"""`bridgelib upgrade`, on a project that release 0.1.0 made and ran."""

import shutil
import subprocess

import pytest
import yaml

from bridgelib.core.errors import BridgeError
from bridgelib.core.nested import flattened
from bridgelib.pipeline.merging import RELEASED
from bridgelib.pipeline.scaffold import create_project, template
from bridgelib.pipeline.upgrade import upgrade
from tests.faults import contents
from tests.pipeline.project import ROOT, Project, write_classes

FIRST_RELEASE = "1ea36c2"
OWN_STAGE = """
  # Counts what was prepared.
  count:  # mine
    cmd: python -m stages.count
    deps: [stages/count.py, data/corpus/classes]
    params: [mine]
    outs: [count.txt]
"""


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    archive = subprocess.run(["git", "archive", FIRST_RELEASE], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("this copy lacks the history")
    folder = tmp_path_factory.mktemp("released")
    (folder / "library").mkdir()
    subprocess.run(["tar", "-x"], cwd=folder / "library", input=archive.stdout, check=True)
    # That release was for Python 3.11, whose argparse did not check Hydra's help texts.
    unchecked = "import argparse; argparse.ArgumentParser._check_help = lambda *_: None"
    (folder / "library/sitecustomize.py").write_text(unchecked)
    write_classes(folder / "classes")
    library, project = {"PYTHONPATH": str(folder / "library")}, Project(folder / "project")
    command = "import bridgelib.cli; bridgelib.cli.main(['init', 'project', '--classes', 'classes'])"
    Project(folder).run("python", "-c", command, **library)
    assert project.stages_run("repro", "prepare_classes", **library) == ["copy_library", "prepare_classes"]
    project.commit()
    return project


@pytest.fixture
def old(released, tmp_path):
    return Project(shutil.copytree(released.folder, tmp_path / "project", symlinks=True))


def test_it_keeps_the_users_settings_comments_and_stages(old, released):
    old.edit("params.yaml", "  shots: 16 ", "  # We have few photos.\n  shots: 2 ")
    old.edit("params.yaml", "  rank: 8 ", "  rank: 4 ")
    old.edit("params.yaml", "runtime:", "mine: {unit: 1}  # for count\n\nruntime:")
    old.edit("dvc.yaml", "\n  report:", f"{OWN_STAGE}\n  report:")
    old.edit("dvc.yaml", "stages.train\n", "stages.train train.lr=0.002  # tuned by hand\n    frozen: true\n")
    old.edit("dvc.yaml", "stages/track.py,", "stages/track.py, count.txt,")
    old.edit("conf/lm/jais3-0.9b.yaml", "0.3", "0.25")
    old.edit("stages/lora.py", "import shutil", "import shutil  # edited")
    (old.folder / "stages/count.py").write_text("open('count.txt', 'w').write('3')\n")
    settings, photos = (
        flattened(yaml.safe_load((old.folder / "params.yaml").read_text())),
        contents(released.folder.parent / "classes"),
    )

    assert "stages/lora.py has edits of yours" in old.run("bridgelib", "upgrade")
    params, pipeline = ((old.folder / name).read_text() for name in ("params.yaml", "dvc.yaml"))
    now = flattened(yaml.safe_load(params))
    assert {key for key in settings if now[key] != settings[key]} == RELEASED["defaults"].keys() - {
        "lora.rank",
        "adapter.shots",
    }
    for comment in ("# We have few photos.", "# for count", "# keep a photo and its copies"):
        assert comment in params
    assert OWN_STAGE in pipeline
    assert "# tuned by hand" in pipeline
    stages = yaml.safe_load(pipeline)["stages"]
    assert (stages["train"]["cmd"], stages["train"]["frozen"]) == (
        "python -m bridgelib stage train train.lr=0.002",
        True,
    )
    assert stages["track"]["deps"][-1] == "count.txt"
    assert "0.25" in (old.folder / "conf/lm/jais3-0.9b.yaml").read_text()
    assert sorted(path.name for path in old.folder.rglob("*.py")) == ["__init__.py", "count.py", "lora.py"]
    assert not (old.folder / ".links").exists()
    assert contents(released.folder.parent / "classes") == photos
    assert "already at" in old.run("bridgelib", "upgrade")

    assert old.stages_run("repro", "count") == ["prepare_classes", "count"]
    old.commit()
    old.run("git", "grep", "--fixed-strings", str(ROOT), fails=True)


def test_an_untouched_project_becomes_a_new_one(old, released, tmp_path):
    assert "decode.batch_size, adapter.shots." in " ".join(upgrade(old.folder))
    create_project(tmp_path / "new", {"classes": released.folder.parent / "classes"})
    for name in ("dvc.yaml", "params.yaml", ".github/workflows/verify.yml"):
        assert yaml.safe_load((old.folder / name).read_text()) == yaml.safe_load((tmp_path / "new" / name).read_text())
    assert (old.folder / "requirements.txt").read_text() == (tmp_path / "new/requirements.txt").read_text()
    assert not (old.folder / "stages").exists()


@pytest.mark.parametrize(("before", "after"), [("3.9", None), ("'3.13.2'", None), ("3.99", "3.99")])
def test_the_workflow_gets_the_projects_python_unless_it_has_a_newer_one(old, before, after):
    old.edit(".github/workflows/verify.yml", '"3.11"', before)
    upgrade(old.folder)
    steps = yaml.safe_load((old.folder / ".github/workflows/verify.yml").read_text())["jobs"]["verify"]["steps"]
    assert str(steps[1]["with"]["python-version"]) == (after or (ROOT / ".python-version").read_text().strip())


@pytest.mark.parametrize("options", [{}, {"indent": 4, "default_flow_style": None}])
def test_files_that_a_program_wrote_back_are_merged_too(old, options):
    for name in ("dvc.yaml", "params.yaml"):
        (old.folder / name).write_text(yaml.safe_dump(yaml.safe_load((old.folder / name).read_text()), **options))
    upgrade(old.folder)
    assert yaml.safe_load((old.folder / "dvc.yaml").read_text()) == yaml.safe_load(template("dvc.yaml"))
    assert (
        flattened(yaml.safe_load((old.folder / "params.yaml").read_text())).keys()
        == flattened(yaml.safe_load(template("params.yaml"))).keys()
    )


@pytest.mark.parametrize(
    ("stage", "file", "cause"),
    [
        ("  watch:\n    cmd: echo\n", "", "Your stage watch"),
        ("  more:\n    cmd: echo\n    outs: [{more.txt: *link}]\n", "", "cannot be merged"),
        ("", "data/watched", "data/watched is now an output"),
    ],
)
def test_what_cannot_be_merged_changes_nothing(old, stage, file, cause):
    old.edit("dvc.yaml", "  report:", f"{stage}  report:")
    (old.folder / file).touch()
    before = contents(old.folder)
    with pytest.raises(BridgeError, match=cause):
        upgrade(old.folder)
    assert contents(old.folder) == before
