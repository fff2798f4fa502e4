import pytest

from bridgelib.data.prepare import prepare_path
from bridgelib.data.settings import DataSettings


@pytest.fixture
def captions(tmp_path_factory):
    unpacked = tmp_path_factory.mktemp("unpacked")
    return lambda source, **settings: prepare_path("captions", source, DataSettings(**settings), unpacked).corpus


@pytest.fixture
def classes(tmp_path_factory):
    unpacked = tmp_path_factory.mktemp("unpacked")
    return lambda source, **settings: prepare_path("classes", source, DataSettings(**settings), unpacked).corpus
