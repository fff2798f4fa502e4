import copy
import csv
import html
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from bridgelib.adapter.anchors import Anchors
from bridgelib.adapter.dataset import fit_head
from bridgelib.adapter.evaluation import evaluate_adapter
from bridgelib.adapter.settings import AdapterSettings, ComparisonSettings
from bridgelib.captioning.evaluation import evaluate_captioner
from bridgelib.captioning.model import CaptionModel
from bridgelib.captioning.settings import DecodeSettings
from bridgelib.captioning.statistics.spectrum import Moments, Spectrum
from bridgelib.report.findings import CaptionFindings, ClassFindings, Findings
from bridgelib.report.page import write_page
from bridgelib.report.predictions import write_predictions
from bridgelib.report.verdict import caption_verdict, class_verdict
from tests.tiny import COLOURS

HOSTILE, ARABIC = "<script>document.title='run'</script> & {{ 1 }}", "طفلة صغيرة تتسلق."
MEASURE = """<script>addEventListener("load", () => document.body.textContent = JSON.stringify({
  overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
  broken: [...document.images].filter(image => !image.naturalWidth).length,
  directions: [...document.querySelectorAll(".answer")].map(line => getComputedStyle(line).direction),
  title: document.title, text: document.body.innerText}))</script>"""


@pytest.fixture(scope="module")
def findings(world, bundles):
    model = CaptionModel.load(bundles / "captioner", world.models.lm())
    mixed = replace(world.corpus, texts=world.corpus.texts + world.questions().texts)
    results = evaluate_captioner(model, mixed, world.store, DecodeSettings(), "full")
    results["answers"]["groups"][0]["question"] = HOSTILE
    for item in results["items"] + results["answers"]["items"]:
        item.update(answer=ARABIC, references=[HOSTILE], history=[(HOSTILE, HOSTILE)])
    spectrum = Spectrum.of(Moments([np.eye(5)]), 3, {})
    curves = {"train_loss": [(1, 3.0), (2, 2.0)], "val_loss": [(2, 2.5)]}
    captions = CaptionFindings(world.corpus, world.root, results, curves, (spectrum, spectrum))

    labels = [row._replace(text=row.text.split()[1]) for row in world.corpus.texts[::2]]
    planted = world.corpus.texts_of("train")[0].hash
    labels = [row._replace(text=min(COLOURS.keys() - {row.text})) if row.hash == planted else row for row in labels]
    corpus = replace(world.corpus, texts=labels, notes={"demo": False, "left_out": [f"skipped {HOSTILE}"]})
    anchors = Anchors(
        np.eye(4, 32, dtype=np.float32), {name: name + HOSTILE for name in COLOURS}, ["{}"], world.spec.backbone
    )
    head = fit_head(corpus, world.store, anchors, AdapterSettings(), 0)
    scores = evaluate_adapter(head, corpus, world.store, anchors, ComparisonSettings(2, baselines=["gda"]), 0)
    params = {"init": "portal", "comparison": {"seeds": 2}, "prompt": {"text": HOSTILE}}
    return Findings(captions, ClassFindings(corpus, world.root, scores), {"encoder": world.spec.backbone}, params)


@pytest.fixture(scope="module")
def page(findings, tmp_path_factory):
    write_page(findings, path := tmp_path_factory.mktemp("report") / "report.html")
    return path.read_text()


def test_the_page_needs_no_network_and_users_text_stays_text(page):
    assert set(re.findall(r'(?:src|href)="(\w+)', page)) == {"data"}
    assert "<script" not in page
    assert f"skipped {HOSTILE}" in html.unescape(page)


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
@pytest.mark.parametrize("width", [500, 1280])
def test_the_page_in_a_browser(page, tmp_path, width):
    # Without its own policy, which would stop the measuring script and hide any other.
    (tmp_path / "page.html").write_text(re.sub("<meta http-equiv.*>", "", page) + MEASURE)
    quiet = [
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]
    command = [
        "chromium",
        "--headless",
        *quiet,
        f"--user-data-dir={tmp_path / 'profile'}",
        f"--window-size={width},900",
    ]
    command += ["--no-sandbox"] * (os.geteuid() == 0)
    dom = subprocess.run(
        [*command, "--dump-dom", (tmp_path / "page.html").as_uri()], capture_output=True, text=True, timeout=90
    ).stdout
    seen = json.loads(html.unescape(re.search("<body>(.*)</body>", dom, re.DOTALL)[1]))
    assert (seen["overflow"], seen["broken"], seen["title"]) == (0, 0, "bridgelib report")
    assert set(seen["directions"]) == {"rtl"}
    assert f"red{HOSTILE}" in seen["text"]


@pytest.mark.parametrize("term", ["nats", "CIDEr", "BLEU-4", "PORTAL", "GDA", "ow tokens", "ero-shot", "joint H"])
def test_a_term_is_explained_before_the_next_heading(page, term):
    body = re.sub(r'src="[^"]*"', "", page.partition("<body>")[2])
    part = next(part for part in re.split("<h[23]>", body) if term in part)
    assert any(term in meaning for meaning in re.findall("<dfn>.*?</li>", part))
    assert len(names := re.findall("<dfn>(.*?)</dfn>", body)) == len(set(names))


def written(findings, folder):
    write_page(findings, folder / "page")
    return (folder / "page").read_text()


def test_no_interval_is_too_wide_to_mean_anything_or_passes_100(findings, tmp_path):
    found = copy.deepcopy(findings.classes)
    scores = found.results["methods"]["gda"]["by_shots"]
    scores["1"], scores["2"] = {"mean": 65.6, "margin": 95.3}, {"mean": 98.7, "margin": 4}
    page = written(replace(findings, captions=None, classes=found), tmp_path)
    assert "65.6 <small>varies widely" in page
    assert "98.7 <small>(94.7 to 100.0)" in page


def test_a_system_may_be_absent_or_scored_on_a_sample(findings, tmp_path):
    found = replace(findings.captions, results=copy.deepcopy(findings.captions.results), curves={}, spectra=None)
    for systems in (found.results["systems"], found.results["answers"]["others"]):
        systems["untuned"] = systems.pop("low") | {"images": 3}
    page = written(replace(findings, captions=found, classes=None), tmp_path)
    assert "Low tokens" not in page
    assert page.count("Untuned start <small>on a sample of 3 images") == 2
    assert sum("on a sample of 3 images" in sentence.detail for sentence in caption_verdict(found)) == 2


def test_a_poor_classifier_is_told_what_to_do(findings):
    found = copy.deepcopy(findings.classes)
    for own in found.results["classes"]:
        own.update(images=20, accuracy=30, zero_shot_accuracy=30)
    found.results["metrics"].update(unlike_any_shot=60, calibration_error=40)
    details = {sentence.lead: sentence.detail for sentence in class_verdict(found)}
    assert "merge classes" in details["It gets most images of 4 classes wrong."]
    assert "bridgelib add" in details["These images differ from the ones that it was trained on."]
    assert "Add more" in details["Its confidence is a poor guide on these images."]


def leads(found):
    return {sentence.lead.partition(",")[0]: sentence.tone for sentence in caption_verdict(found)}


def test_a_connector_that_ignores_its_image_is_flagged(findings):
    assert leads(findings.captions)["The model uses the image."] == "good"
    blind = copy.deepcopy(findings.captions)
    blind.results["systems"]["full"]["metrics"]["wrong_image_cost"] = 0.01
    assert leads(blind)["The model ignores the image"] == "alarm"


def test_the_verdict_says_whether_the_image_adds_to_the_answers(world, findings, answerer):
    assert leads(findings.captions)["The image adds nothing to its answers"] == "alarm"
    model, corpus = CaptionModel.load(answerer, world.models.lm()), world.questions()
    corpus = replace(corpus, images=[one._replace(split=one.split.replace("test", "val")) for one in corpus.images])
    results = evaluate_captioner(model, corpus, world.store, DecodeSettings(), "full")
    assert leads(found := replace(findings.captions, results=results))["The image helps the model to answer."] == "good"
    assert replace(findings, captions=found).metrics()["answers"].keys() >= {"accuracy_wrong_image", "blind_accuracy"}


def test_few_photos_get_the_advice_of_a_pretrained_start(findings):
    own = replace(findings.captions, corpus=replace(findings.captions.corpus, notes={"demo": False}))
    assert "try init=smolvlm-256m" in list(caption_verdict(own))[-1].detail
    assert not any("photos" in lead for lead in leads(replace(own, spectra=None)))


def test_a_better_baseline_is_named(findings):
    beaten = copy.deepcopy(findings.classes)
    for score in beaten.results["methods"]["adapter"]["by_shots"].values():
        score["mean"] = 0
    assert "GDA does better where every class has shots." in [sentence.lead for sentence in class_verdict(beaten)]


def test_a_class_that_fell_below_zero_shot_is_named(findings):
    def warnings(found):
        return [sentence for sentence in class_verdict(found) if "fell below zero-shot" in sentence.lead]

    found = copy.deepcopy(findings.classes)
    for own in found.results["classes"]:
        own.update(images=10, accuracy=100, zero_shot_accuracy=80)
    assert warnings(found) == []
    found.results["classes"][1]["accuracy"] = 10
    ((tone, _, detail),) = warnings(found)
    assert tone == "alarm"
    assert detail.startswith(f"green{HOSTILE}, from 80% to 10%")


def test_the_page_shows_calibration_and_the_mislabelled_shot(findings, page, world):
    planted = world.corpus.texts_of("train")[0].hash
    assert [suspect["image"] for suspect in findings.classes.results["mislabelled"]] == [planted]
    listed = page.partition("<h3>Shots that look mislabelled")[2]
    assert re.search(rf'<img alt="" src="data:image/jpeg[^>]*>\s*<figcaption><bdi>{world.paths[planted].name}<', listed)
    assert "<th>With 1 shot</th>" in page.partition("<h3>Can its scores be trusted")[2]


def test_each_scored_image_has_a_row_of_predictions_in_which_no_text_is_a_formula(findings, world, tmp_path):
    found = copy.deepcopy(findings.classes)
    found.results["predictions"]["label"][:2] = ["=1+1", "-1"]
    write_predictions(found, tmp_path / "predictions.csv")
    rows = list(csv.DictReader((tmp_path / "predictions.csv").read_text().splitlines()))
    assert {row["image"] for row in rows} == {image.file for image in world.corpus.images if image.split == "test"}
    assert {row["label"] for row in rows} - COLOURS.keys() == {"'=1+1", "-1"}
    assert all(row["prediction"] == list(COLOURS)[int(row["image"][:-4]) % 4] for row in rows)


def test_metrics_hold_both_token_modes_and_the_transfer_scores(findings):
    metrics = findings.metrics()
    assert metrics["captions"]["val_loss"] != metrics["captions"]["low"]["val_loss"]
    assert list(metrics["adapter"]) == [
        "accuracy",
        "zero_shot_accuracy",
        "calibration_error",
        "unlike_any_shot",
        "base",
        "new",
        "harmonic_mean",
        "joint_harmonic_mean",
        "scored",
    ]


@pytest.mark.parametrize(
    ("grouped", "said"),
    [(True, "2 photos were given in several splits"), (False, "data.group_copies is false, so 2 photos")],
)
def test_the_report_counts_copies_and_says_if_they_may_cross_splits(findings, tmp_path, grouped, said):
    copies = {"grouped": grouped, "photos": 3, "files": 7, "across_splits": 2, "examples": [["a.jpg", "<b>.png"]]}
    corpus = replace(findings.classes.corpus, notes=findings.classes.corpus.notes | {"copies": copies})
    write_page(replace(findings, captions=None, classes=replace(findings.classes, corpus=corpus)), tmp_path / "page")
    for part in ("7 files are copies of 3 photos", said, "a.jpg = &lt;b&gt;.png"):
        assert part in (tmp_path / "page").read_text()
