import numpy as np
import pytest

from bridgelib.core.errors import BridgeError
from bridgelib.core.formats import Format, replacing


def test_a_newer_or_foreign_file_is_refused_by_name(tmp_path):
    Format("thing", 2).save_arrays(tmp_path / "file", {"x": np.ones(2)}, {})
    with pytest.raises(BridgeError, match="version 2"):
        Format("thing", 1).load_arrays(tmp_path / "file")
    with pytest.raises(BridgeError, match="not a bridgelib other file"):
        Format("other", 2).load_arrays(tmp_path / "file")


def test_a_transposed_array_comes_back_as_it_was(tmp_path):
    array = np.arange(6.0).reshape(2, 3).T
    Format("thing", 1).save_arrays(tmp_path / "file", {"x": array}, {})
    assert Format("thing", 1).load_arrays(tmp_path / "file")[0]["x"].tolist() == array.tolist()


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old")

    def write_half():
        with replacing(tmp_path / "file") as scratch:
            scratch.write_text("ne")
            raise OSError("No space left on device")

    with pytest.raises(OSError, match="No space"):
        write_half()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_an_older_version_opens_through_each_migration(tmp_path):
    Format("thing", 1).save_json(tmp_path / "file", {"size": 1})
    steps = {1: lambda fields: {"length": fields["size"]}, 3: lambda fields: fields | {"unit": "m"}}
    assert Format("thing", 4, steps).load_json(tmp_path / "file") == {"length": 1, "unit": "m"}


@pytest.mark.parametrize(
    ("old", "new"),
    [(np.ones(2).tobytes(), bytes(16)), (b"0.25", b"0.75"), (b"sha256", b"sha257")],
    ids=["tensor", "field", "digest"],
)
def test_a_damaged_file_is_refused(tmp_path, old, new):
    Format("thing", 2).save_arrays(path := tmp_path / "file", {"x": np.ones(2)}, {"rate": 0.25})
    assert Format("thing", 2).load_arrays(path)[1] == {"rate": 0.25}
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(BridgeError, match="is damaged"):
        Format("thing", 2).load_arrays(path)
