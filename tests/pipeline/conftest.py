import pytest

from tests.pipeline.project import Project, write_classes
from tests.tiny import write_captions

SMALL = {
    # The prompt's own steps would take five times as long as the epoch. tests/captioning has them.
    "train": {"epochs": 1, "lr": 1e-4, "prompt_lr": 0.0},
    "align": {"epochs": 1},
    "connector": {"shuffle": 1, "tokens": "low"},
    "comparison": {"seeds": 2, "baselines": ["gda"]},
}


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """Real DVC, real MLflow and the default models, on a few images."""
    folder = tmp_path_factory.mktemp("pipeline")
    write_classes(folder / "classes")
    project = Project.copy_of_this_one(folder / "project")
    project.set(
        data={"captions": str(write_captions(folder / "captions", 16)), "classes": str(folder / "classes")}, **SMALL
    )
    project.first_stages = project.stages_run("repro")
    project.commit()
    project.first_runs = {name: project.runs(name) for name in ("bridgelib", "bridgelib-stages")}
    return project


@pytest.fixture
def project(finished):
    yield finished
    finished.run("git", "reset", "--hard")
    finished.run("git", "clean", "--force", "-d")
    finished.run("dvc", "checkout", "--force")
