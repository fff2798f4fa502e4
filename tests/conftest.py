import os
from pathlib import Path

import pytest

from tests import tiny

os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", DVC_NO_ANALYTICS="1", HF_HUB_DISABLE_TELEMETRY="1")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One worker takes all the tests of the real pipeline, so that it is built once. They are slow, and start first."""
    items.sort(key=lambda item: "finished" not in item.fixturenames)
    for item in items:
        item.add_marker(pytest.mark.xdist_group("pipeline" if "finished" in item.fixturenames else item.location[0]))


@pytest.fixture(scope="session")
def real_data():
    """Public data sets that the project does not commit. docs/architecture.md lists them."""
    if "BRIDGELIB_TEST_DATA" not in os.environ:
        pytest.skip("BRIDGELIB_TEST_DATA is not set")
    return Path(os.environ["BRIDGELIB_TEST_DATA"])


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    return tiny.Models(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="session")
def world(models, tmp_path_factory):
    return tiny.World(models, tmp_path_factory.mktemp("world"))


@pytest.fixture(scope="session")
def bundles(world, tmp_path_factory):
    """A tiny trained captioner, with LoRA, and a tiny classifier of colours."""
    folder = tmp_path_factory.mktemp("bundles")
    world.write_captioner(folder / "captioner")
    world.write_classifier(folder / "classifier")
    return folder


@pytest.fixture(scope="session")
def answerer(world, tmp_path_factory):
    """A tiny bundle that was trained on questions alone."""
    world.write_answerer(folder := tmp_path_factory.mktemp("answerer"))
    return folder
