"""Fit a classifier in one call, and give its bundle more."""

import shutil
from pathlib import Path

import pytest

from bridgelib import BridgeError, Classifier
from bridgelib.cli import main
from bridgelib.inference.classifier_files import ClassifierBundle
from tests.tiny import picture


def write(folder, colour, seeds):
    folder.mkdir(parents=True)
    for seed in seeds:
        picture(seed, colour).save(folder / f"{seed}.png")
    return folder


def test_a_bundle_takes_photos_and_classes_without_its_first_images(models, tmp_path):
    write(tmp_path / "photos/red", "red", range(20))
    write(tmp_path / "photos/green", "green", [20])
    encoder = models.encoder().backbone.id
    fitted = Classifier.fit(tmp_path / "photos", write(tmp_path / "more", "green", range(30, 33)), encoder=encoder)
    fitted.save(tmp_path / "first")
    for folder in ("photos", "more"):
        shutil.rmtree(tmp_path / folder)

    blue = write(tmp_path / "blue", "blue", range(40, 44))
    assert (
        main(["add", "--model", f"{tmp_path}/first", "--label", "blue", "--out", f"{tmp_path}/second", str(blue)]) == 0
    )
    Classifier.load(tmp_path / "second").add("Green", picture(50, "green")).add("# <b>").save(tmp_path / "second")
    colours = ["red", "green", "blue"]
    predictions = Classifier.load(tmp_path / "second").classify([picture(60, name) for name in colours], colours)
    assert [prediction.label for prediction in predictions] == colours
    card = (tmp_path / "second/README.md").read_text()
    assert "holds the embeddings of its 26 shots and of 3 unlabelled images" in card
    assert card.endswith('\n        2  "green"\n       20  "red"\n        4  "blue"\n        0  "# <b>"\n')
    assert card.count("## Classes") == card.count("## Frozen models") == 1


def test_mistakes_are_refused_and_overwrite_nothing(bundles, tmp_path):
    classifier = Classifier.load(bundles / "classifier")
    for label, images in (("red", ()), ("pink", tmp_path)):
        with pytest.raises(BridgeError, match="no images"):
            classifier.add(label, images)
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(BridgeError, match="holds other files"):
        classifier.save(tmp_path)
    with pytest.raises(BridgeError, match="kept no shots"):
        ClassifierBundle.load(Path(__file__).parents[1] / "stored/1/classifier").save(tmp_path / "new")
