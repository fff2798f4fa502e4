"""`init` as a pretrained model and as a bundle, through the stages."""

import json
import shutil

import pytest

from tests.pipeline.project import Project
from tests.tiny import write_captions


@pytest.fixture(scope="module")
def tuned(models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("starts")
    project = Project.copy_of_this_one(folder / "project")
    data = {"captions": str(write_captions(folder / "captions", 24)), "classes": None}
    project.set(data=data, init=models.vlm("idefics3").id, lora={"lr": 0.02, "epochs": 20})
    project.output = project.run("dvc", "repro")
    project.bundle = shutil.copytree(project.folder / "data/models/captioner", folder / "first")
    project.first = project.metrics(), (project.folder / "data/reports/report.html").read_text()
    return project


def test_a_pretrained_start_gets_lora_and_a_baseline_and_says_what_does_not_apply(tuned):
    for stage in ("pin_encoder", "language_statistics", "vision_statistics", "align", "train"):
        assert f"{stage} does not apply" in tuned.output
    assert (tuned.bundle / "lora.safetensors").exists()
    metrics, page = tuned.first
    assert metrics["captions"]["cider"] > metrics["captions"]["untuned"]["cider"]
    assert "low" not in metrics["captions"]
    assert "Untuned start" in page
    assert tuned.runs()["workspace"].data.params["train.epochs"] == "0"


def test_a_bundle_is_the_start_and_stays_as_it_is_if_tuning_does_harm(tuned):
    tuned.set(init=str(tuned.bundle), lora={"lr": 30, "epochs": 1})
    tuned.run("dvc", "repro")
    bundle = tuned.folder / "data/models/captioner"
    for name in ("connector", "prompt", "lora"):
        assert (bundle / f"{name}.safetensors").read_bytes() == (tuned.bundle / f"{name}.safetensors").read_bytes()
    assert "from its parent, `first` at `sha256:" in (bundle / "README.md").read_text()
    assert "the bundle holds the untuned one" in (tuned.folder / "data/reports/report.html").read_text()
    assert json.loads((tuned.folder / "data/results/lora-curve.json").read_text())["lora_loss"]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"init": "protal"}, "expected portal, random, smolvlm-256m, a captioner bundle"),
        ({"init": "data/models/captioner"}, "Copy it elsewhere"),
        ({"init": "CLASSIFIER"}, "which is a classifier"),
        ({"init": "GEMMA"}, "a gemma3 model"),
        ({"init": "BUNDLE", "lm": "distilbert/distilgpt2"}, "lm is distilbert/distilgpt2, but init="),
        ({"init": "BUNDLE", "connector": {"tokens": "low"}}, "no such mode"),
    ],
)
def test_a_wrong_start_is_refused_before_any_image_is_encoded(tuned, models, bundles, settings, cause):
    folders = {
        "CLASSIFIER": bundles / "classifier",
        "GEMMA": models.lm("gemma3-large").backbone.id,
        "BUNDLE": tuned.bundle,
    }
    before = (tuned.folder / "params.yaml").read_text()
    tuned.set(**settings | {"init": str(folders.get(settings["init"], settings["init"]))})
    try:
        assert cause in tuned.run("bash", "-ec", "bridgelib stage watch; bridgelib stage pin_lm", fails=True)
    finally:
        (tuned.folder / "params.yaml").write_text(before)
