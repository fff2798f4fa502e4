import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import transformers

import bridgelib
from bridgelib import BridgeError, Classifier, FewShotHead
from bridgelib.cli import main
from bridgelib.inference.classifier_files import ClassifierBundle
from bridgelib.inference.export import onnx_file
from tests.tiny import COLOURS, FP32, picture


@pytest.fixture(scope="module")
def exported(bundles, tmp_path_factory):
    """On NaFlex."""
    path = tmp_path_factory.mktemp("onnx") / "colours.onnx"
    assert main(["export", "--model", str(bundles / "classifier"), str(path)]) == 0
    return path


def require_same_answers(path, classifier, images, pixels):
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    labels = json.loads(session.get_modelmeta().custom_metadata_map["labels"])
    probabilities, novelty, flags = session.run(None, {"pixel_values": pixels})
    for place, ours in enumerate(classifier.classify(images, top_k=len(labels))):
        # As logarithms, in which the unlikely classes count too.
        np.testing.assert_allclose(
            np.log(probabilities[place]), np.log([dict(ours.top)[own] for own in labels]), atol=0.02
        )
        assert (novelty[place], flags[place]) == (pytest.approx(ours.novelty, abs=0.01), ours.unlike_any_shot)


@pytest.mark.parametrize("size", [(24, 24), (72, 8)])
def test_onnxruntime_gives_our_answers_for_each_shape(bundles, exported, size):
    images = [picture(100, colour, size) for colour in COLOURS]
    pixels = (np.stack(images).transpose(0, 3, 1, 2) / 127.5 - 1).astype(np.float32)
    require_same_answers(exported, Classifier.load(bundles / "classifier", precision="fp32"), images, pixels)


def test_a_head_with_unlabelled_images_and_a_class_without_shots_takes_the_stock_processors_pixels(
    models, bundles, tmp_path
):
    spec, bundle = models.encoder(), ClassifierBundle.load(bundles / "classifier")
    bundle = replace(bundle, encoder=spec, anchors=replace(bundle.anchors, encoder=spec.backbone))
    images = [picture(seed, list(COLOURS)[seed % 4]) for seed in range(60)]
    rows = np.stack([own.pooled for own in Classifier(bundle, FP32).encoder.encode(images)])
    shots = [seed for seed in range(40) if seed % 4 != 1]
    head = FewShotHead.fit(rows[shots], np.array(shots) % 4, bundle.anchors.vectors, rows[40:56])
    replace(bundle, model=head).save(tmp_path / "bundle")
    onnx_file.export_classifier(tmp_path / "bundle", tmp_path / "a.onnx")
    processor = transformers.SiglipImageProcessorPil.from_pretrained(spec.backbone.folder)
    pixels = processor(images[55:], return_tensors="np").pixel_values
    require_same_answers(
        tmp_path / "a.onnx", Classifier.load(tmp_path / "bundle", precision="fp32"), images[55:], pixels
    )


def test_it_is_one_file_with_no_local_path(bundles, exported):
    assert list(exported.parent.iterdir()) == [exported]
    for folder in (Path(bridgelib.__file__).parent, Path(np.__file__).parents[1], bundles.parent):
        assert str(folder).encode() not in exported.read_bytes()
    with pytest.raises(BridgeError, match="exists"):
        onnx_file.export_classifier(bundles / "classifier", exported)


def test_a_file_that_answers_otherwise_is_not_kept(bundles, exported, tmp_path, monkeypatch):
    Classifier.load(bundles / "classifier").add("red", [picture(n, "white") for n in range(9)]).save(tmp_path / "other")
    monkeypatch.setattr(onnx_file, "_write", lambda bundle, path: path.write_bytes(exported.read_bytes()))
    with pytest.raises(BridgeError, match="other answers"):
        onnx_file.export_classifier(tmp_path / "other", tmp_path / "a.onnx")
    assert [path.name for path in tmp_path.iterdir()] == ["other"]
