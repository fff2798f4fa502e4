"""What an earlier release stored must open whole. A new format version adds a folder here; none is ever changed."""

import json
from pathlib import Path

import numpy as np
import pytest

from bridgelib import Captioner, Classifier
from bridgelib.data.features.store import FeatureStore

each_version = pytest.mark.parametrize(
    "folder", sorted((Path(__file__).parents[1] / "stored").iterdir()), ids=lambda path: path.name
)


def expected(folder):
    return json.loads((folder / "expected.json").read_text())


@each_version
def test_a_stored_captioner_gives_its_captions(folder):
    assert (
        Captioner.load(folder / "captioner", precision="fp32").caption(folder / "scene.png")
        == expected(folder)["captions"]
    )


@each_version
def test_a_stored_classifier_gives_its_scores(folder):
    (prediction,) = Classifier.load(folder / "classifier", precision="fp32").classify(folder / "scene.png", top_k=3)
    assert dict(prediction.top) == pytest.approx(expected(folder)["classes"], abs=1e-3)
    assert prediction.novelty == pytest.approx(expected(folder).get("novelty"), abs=0.01)


@each_version
def test_stored_features_open(folder):
    store = FeatureStore(folder / "features")
    for image, (shape, patch_sum, pooled_sum) in expected(folder)["features"].items():
        assert list(store[image].patches.shape) == shape
        np.testing.assert_allclose(
            [store[image].patches.sum(dtype=float), store.pooled([image]).sum(dtype=float)], [patch_sum, pooled_sum]
        )
