"""`bridgelib evaluate`, and the fingerprints by which it knows a bundle's training images."""

import csv
import html
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from bridgelib import Classifier
from bridgelib.adapter.anchors import Anchors
from bridgelib.adapter.dataset import fit_head
from bridgelib.adapter.settings import AdapterSettings
from bridgelib.captioning.blind import cross_validated_blind_answers
from bridgelib.captioning.evaluation import evaluate_captioner
from bridgelib.cli import main
from bridgelib.data.corpus import Corpus, TextRow
from bridgelib.data.fingerprints import COPY, FILE, SAME_FILE, Fingerprints
from bridgelib.data.prepare import prepare
from bridgelib.data.record import Reading
from bridgelib.data.settings import DataSettings
from bridgelib.data.sources import read_source
from bridgelib.inference.captioner import load_bundle
from bridgelib.inference.training_images import classifier_fingerprints, write_captioner_fingerprints
from tests.tiny import COLOUR_QUESTION, COLOURS, FP32, picture

STORED = Path(__file__).parents[1] / "stored/1"


@pytest.fixture
def evaluate(capsys):
    """The metrics, or None on a refusal, and what stderr got."""

    def run(model, *arguments):
        capsys.readouterr()
        status = main(["evaluate", "--model", str(model), "--json", "--precision", "fp32", *map(str, arguments)])
        out, errors = capsys.readouterr()
        return None if status else json.loads(out), errors

    return run


def write(folder, colour, seeds):
    folder.mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        picture(seed, colour).save(folder / f"{seed}.png")
    return folder


def table(path, *rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


def photo(seed, size=(160, 120)):
    """Smooth, as a photo is."""
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (9, 12, 3), np.uint8)).resize(size)


def images_of(folder):
    settings = DataSettings(classes=str(folder))
    return prepare(read_source(folder, Reading("classes", settings, folder, all_test=True))).corpus.images


@pytest.fixture(scope="module")
def classifier(models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fitted")
    for number, colour in enumerate(["red", "green", "blue"]):
        write(folder / "photos" / f"dark_{colour}", colour, range(10 * number, 10 * number + 6))
    Classifier.fit(folder / "photos", encoder=models.encoder().backbone.id, precision="fp32").save(folder / "model")
    return folder / "model"


def test_every_row_is_scored_as_classify_answers_whatever_its_split_or_case(classifier, evaluate, tmp_path):
    write(tmp_path, "red", range(100, 103)), write(tmp_path, "green", [103])
    labels, splits = ["Dark Red", "dark_red", "DARK_GREEN", "dark_green"], ["train", "test", "holdout", ""]
    rows = zip((f"{seed}.png" for seed in range(100, 104)), labels, splits, strict=True)
    (tmp_path / "train.txt").write_text("100.png\n")
    metrics, errors = evaluate(classifier, "--classes", table(tmp_path / "t.csv", ("image", "label", "split"), *rows))
    said = [one.label for one in Classifier.load(classifier, precision="fp32").classify(tmp_path)]
    assert said == ["dark_red"] * 3 + ["dark_green"]
    assert (metrics["adapter"]["scored"], metrics["adapter"]["accuracy"]) == (4, 75)
    assert "does not know" not in errors
    assert "trained on" not in errors


@pytest.mark.parametrize(("inner", "given"), [("test/dark_red", ""), ("dark_red", "dark_red"), ("dark_red/val", "")])
def test_one_image_of_one_class_is_scored(classifier, evaluate, tmp_path, inner, given):
    write(tmp_path / inner, "red", [100])
    metrics, errors = evaluate(classifier, "--classes", tmp_path / given)
    assert (metrics["adapter"]["scored"], metrics["adapter"]["accuracy"]) == (1, 100)
    assert "With 1 image, the scores are rough" in errors


def test_an_unknown_class_is_offered_by_name_and_can_be_mapped(classifier, evaluate, tmp_path, capsys):
    write(tmp_path / "photos/dark_red", "red", [100]), write(tmp_path / "photos/vert\x1b<b>", "green", [101])
    metrics, errors = evaluate(classifier, "--classes", tmp_path / "photos", "--report", tmp_path / "report.html")
    assert metrics["adapter"]["scored"] == 2
    assert r'does not know 1 class: "vert\x1b<b>"' in errors
    assert "vert\x1b&lt;b&gt;" in (tmp_path / "report.html").read_text()
    names = table(tmp_path / "names.csv", ("label", "name"), ("vert\x1b<b>", "Dark green"))
    main(["evaluate", "--model", str(classifier), "--classes", f"{tmp_path}/photos", f"data.class_names={names}"])
    out, errors = capsys.readouterr()
    assert "It gets 100.0%" in out
    assert "does not know" not in errors


def test_mistakes_are_refused(classifier, bundles, answerer, world, evaluate, tmp_path):
    captions, flat = world.folder / "captions.csv", write(tmp_path / "pictures", "red", [1])
    for arguments, cause in (
        ((classifier, "--captions", captions), "is a classifier. Give it --classes"),
        ((bundles / "captioner", "--classes", flat), "is a captioner. Give it --captions"),
        ((tmp_path, "--classes", flat), "not a classifier bundle"),
        ((classifier, "--classes", flat), "named after its classes, such as dark_blue"),
        ((answerer, "--captions", captions), "trained only on questions"),
        ((classifier, "--classes", flat, "--report", tmp_path), "Name a file"),
    ):
        metrics, errors = evaluate(*arguments)
        assert metrics is None
        assert cause in errors


def test_a_captioner_gets_the_pipelines_scores(world, bundles, evaluate, tmp_path):
    rows = [(world.paths[row.hash], row.text, "val") for row in world.corpus.texts_of("val")]
    source = table(tmp_path / "t.csv", ("image", "caption", "split"), *rows)
    metrics, errors = evaluate(bundles / "captioner", "--captions", source)
    model, decode, _ = load_bundle(bundles / "captioner", FP32)
    images = [image for image in world.corpus.images if image.split != "test"]
    corpus = replace(world.corpus, images=images, notes={"demo": False})
    results = evaluate_captioner(model, corpus, world.store, decode, "full")
    expected = results["systems"]["full"]["metrics"] | {"scored": len(results["items"])}
    assert metrics == {"captions": pytest.approx(expected, abs=1e-3)}
    assert "cannot be checked" in errors


def test_questions_are_scored_and_one_image_gets_no_score_that_needs_two(answerer, bundles, evaluate, tmp_path):
    rows = [(write(tmp_path, one, [seed]) / f"{seed}.png", COLOUR_QUESTION, one) for seed, one in enumerate(COLOURS)]
    header, report = ("image", "question", "answer"), tmp_path / "report.html"
    answers = evaluate(answerer, "--captions", table(tmp_path / "all.csv", header, *rows))[0]["answers"]
    assert answers == {"accuracy": 100, "accuracy_wrong_image": 0, "blind_accuracy": 0, "scored": 4}
    one = table(tmp_path / "one.csv", header, rows[0], (rows[0][0], "", "a red picture"))
    metrics, _ = evaluate(bundles / "captioner", "--captions", one, "--report", report)
    assert metrics["answers"].keys() == {"accuracy", "scored"}
    assert metrics["captions"].keys() == {"val_loss", "bleu4", "rouge_l", "scored"}
    assert "CIDEr" not in report.read_text().partition("<body>")[2]


def test_the_blind_baseline_learns_from_other_images_alone():
    rows = [TextRow(str(image), *pair) for image in range(10) for pair in (("is it", "yes"), (f"n{image}", str(image)))]
    answers = cross_validated_blind_answers(rows, [(row.hash, row.question) for row in rows])
    assert [answer == row.text for answer, row in zip(answers, rows, strict=True)] == [True, False] * 10


def test_a_classifier_from_the_first_release_is_scored(evaluate, tmp_path):
    best = max((scores := json.loads((STORED / "expected.json").read_text())["classes"]), key=scores.get)
    source = table(tmp_path / "t.csv", ("image", "label"), (STORED / "scene.png", best))
    metrics, errors = evaluate(STORED / "classifier", "--classes", source, "--report", tmp_path / "report.html")
    assert metrics["adapter"]["accuracy"] == 100
    assert metrics["adapter"]["calibration_error"] == pytest.approx(100 * (1 - scores[best]), abs=0.1)
    assert "unlike_any_shot" not in metrics["adapter"]
    assert "cannot be checked" in errors


def test_images_that_were_fitted_or_added_are_named(classifier, evaluate, tmp_path):
    folder = write(tmp_path / "new/dark_red", "red", [0, 100])
    photo(1, (80, 60)).save(folder / "smaller.jpg")
    Classifier.load(classifier).add("dark_red", photo(1)).save(tmp_path / "model")
    _, errors = evaluate(tmp_path / "model", "--classes", folder, "--report", tmp_path / "report.html")
    assert "trained on 2 of the 3 images" in errors
    assert '"0.png", "smaller.jpg"' in errors
    assert "cannot be checked" not in errors
    page = html.unescape((tmp_path / "report.html").read_text())
    assert f"0.png</bdi>: {SAME_FILE}" in page
    assert f"smaller.jpg</bdi>: {COPY}" in page
    assert str(tmp_path) not in page


def test_copies_are_found_and_other_pictures_are_not(tmp_path):
    (tmp_path / "a").mkdir()
    flat = Image.new("RGB", (64, 64), (10, 20, 90))
    known = Fingerprints.of_sources([*map(photo, range(50)), flat])
    others = {"other.png": photo(50), "lighter.png": photo(3).point(lambda level: level * 0.9 + 25)}
    flat.putpixel((5, 5), (11, 21, 91))
    for name, image in (others | {"flat.png": flat, "copy.webp": photo(4, (240, 180))}).items():
        image.save(tmp_path / "a" / name)
    assert known.find(images_of(tmp_path / "a")) == {"copy.webp": COPY}


def test_a_captioner_keeps_its_parents_fingerprints_and_no_held_out_ones(world, tmp_path):
    world.corpus.save(tmp_path / "corpus")
    corpus, train = Corpus.load(tmp_path / "corpus"), [one for one in world.corpus.images if one.split == "train"]
    write_captioner_fingerprints(tmp_path / "first", replace(corpus, images=train[:5]))
    rest = replace(corpus, images=[one for one in corpus.images if one not in train[:5]])
    write_captioner_fingerprints(tmp_path / "second", rest, tmp_path / "first")
    both = Fingerprints.load(tmp_path / "second")
    assert (both.find(corpus.images), both.complete) == ({one.file: SAME_FILE for one in train}, True)
    assert both.find([train[0]._replace(hash="0" * 64)]) == {train[0].file: COPY}
    assert b".png" not in (tmp_path / "second" / FILE).read_bytes()
    write_captioner_fingerprints(tmp_path / "third", rest, STORED / "captioner")
    assert not Fingerprints.load(tmp_path / "third").complete


def test_only_the_shots_that_were_drawn_count_as_trained_on(world):
    corpus = replace(world.corpus, texts=[row._replace(text=row.text.split()[1]) for row in world.corpus.texts[::2]])
    anchors = Anchors(np.eye(4, 32, dtype=np.float32), {name: name for name in COLOURS}, ["{}"], world.spec.backbone)
    shots = fit_head(corpus, world.store, anchors, AdapterSettings(shots=2), 3).shots.embeddings
    found = classifier_fingerprints(corpus, 2, 3).find(corpus.images)
    pooled = world.store.pooled([image.hash for image in corpus.images if image.file in found])
    np.testing.assert_allclose(pooled / np.linalg.norm(pooled, axis=1, keepdims=True), shots, atol=1e-6)
