from pathlib import Path

import pytest
from safetensors import safe_open

from bridgelib import BridgeError, Captioner, Classifier
from bridgelib.backbones.pinning import Backbone
from bridgelib.cli import main
from tests.tiny import picture


def go_offline(monkeypatch):
    """Where a model's own files would be looked for, on the hub or in its folder."""
    monkeypatch.setattr(Backbone.folder, "func", lambda backbone: pytest.fail(f"{backbone} is not on this machine"))


def test_packed_bundles_answer_the_same_with_nothing_else(bundles, tmp_path, monkeypatch):
    def answers(folder):
        return Captioner.load(folder / "captioner").caption(image), Classifier.load(folder / "classifier").classify(
            image
        )

    image = picture(100, "green")
    expected = answers(bundles)
    for kind in ("captioner", "classifier"):
        assert main(["pack", "--model", str(bundles / kind), str(tmp_path / "stick" / kind)]) == 0
    go_offline(monkeypatch)
    moved = (tmp_path / "stick").rename(tmp_path / "moved")
    assert answers(moved) == expected
    with safe_open(moved / "classifier/frozen/encoder/model.safetensors", "numpy") as weights:
        assert {name.split(".")[0] for name in weights.keys()} == {"vision_model"}  # noqa: SIM118
    assert len({path.stat().st_mode for path in filter(Path.is_file, moved.rglob("*"))}) == 1
    with pytest.raises(BridgeError, match="again with --text-tower"):
        Classifier.load(moved / "classifier").classify(image, ["pink"])

    (moved / "captioner/frozen/lm/model.safetensors").write_bytes(b"cut short")
    with pytest.raises(BridgeError, match="as it was packed"):
        Captioner.load(moved / "captioner")


def test_with_its_text_tower_a_classifier_learns_a_class_and_stays_packed(bundles, tmp_path, monkeypatch):
    assert main(["pack", "--model", str(bundles / "classifier"), "--text-tower", f"{tmp_path}/first"]) == 0
    image, classes = picture(100), ["pink", "red", "teal"]
    Classifier.load(bundles / "classifier").add("pink").save(tmp_path / "unpacked")
    (expected,) = Classifier.load(tmp_path / "unpacked").classify(image, classes, top_k=3)
    go_offline(monkeypatch)
    assert main(["add", "--model", f"{tmp_path}/first", "--label", "pink", "--out", f"{tmp_path}/second"]) == 0
    (found,) = Classifier.load(tmp_path / "second").classify(image, classes, top_k=3)
    assert dict(found.top) == pytest.approx(dict(expected.top), abs=1e-4)
