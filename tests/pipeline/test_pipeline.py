"""The pipeline in one process, in one clone."""

import json
import os
import shutil
import signal
import sys
import time

import pyarrow.parquet as pq
import pytest
from safetensors.numpy import load_file

from bridgelib import Captioner, Classifier
from bridgelib.data.corpus import Corpus
from bridgelib.pipeline.declaration import declarations
from tests.faults import contents
from tests.pipeline.conftest import SMALL
from tests.tiny import picture


def test_the_first_run_makes_everything_and_the_second_nothing(project):
    assert project.first_stages == list(declarations())[1:]
    metrics = project.metrics()
    assert {"val_loss", "val_loss_wrong_image", "bleu4", "rouge_l", "cider", "full", "nearest_photo"} <= metrics[
        "captions"
    ].keys()
    assert metrics["adapter"]["accuracy"] == 100
    assert project.stages_run("repro") == []
    assert project.run("git", "status", "--porcelain") == ""


def test_no_output_holds_an_absolute_path(project):
    place = str(project.folder.parent).encode()
    assert [path for path, content in contents(project.folder / "data").items() if place in content] == []
    run = project.first_runs["bridgelib"]["workspace"].data
    for ours in (str(project.folder), sys.prefix):
        assert ours not in f"{run.tags} {run.params}"
        project.run("git", "grep", "--fixed-strings", ours, fails=True)


def test_features_have_one_copy_beside_the_cache(project):
    shards = list((project.folder / ".work").rglob("*.parquet"))
    assert shards
    assert all(shard.is_symlink() and shard.exists() for shard in shards)


def test_mlflow_has_each_stage_and_one_complete_run(project):
    stages, run = project.first_runs["bridgelib-stages"], project.first_runs["bridgelib"]["workspace"]
    assert stages.keys() == declarations().keys() - {"watch"}
    assert stages["train"].data.params["train.lr"] == run.data.params["train.lr"]
    assert run.data.metrics["captions.cider"] == project.metrics()["captions"]["cider"]
    assert run.data.metrics["seconds.train"] > 0
    for key in ("model.lm", "model.encoder", "data.captions", "version.torch", "hardware", "dvc.experiment"):
        assert stages["train"].data.tags[key] == run.data.tags[key]
    assert stages["prepare_classes"].data.tags["data.classes"] == run.data.tags["data.classes"]
    curves = [project.mlflow().get_metric_history(one.info.run_id, "train_loss") for one in (stages["train"], run)]
    assert [point.value for point in curves[0]] == [point.value for point in curves[1]] != []
    assert "report.html" in [artifact.path for artifact in project.mlflow().list_artifacts(run.info.run_id)]


def test_plots_are_declared(project):
    shown = json.loads(project.run("dvc", "plots", "show", "--json"))
    assert shown["data"].keys() == {"Loss", "Accuracy by shots"}
    assert not shown.get("errors")


def test_copied_bundles_give_the_evaluations_answers(project, tmp_path):
    shutil.copytree(project.folder / "data/models", tmp_path / "models")
    items = json.loads((project.folder / "data/results/captions.json").read_text())["items"]
    files = {image.hash: image.file for image in Corpus.load(project.folder / "data/corpus/captions").images}
    images = [project.folder.parent / "captions/images" / files[item["image"]] for item in items]
    assert Captioner.load(tmp_path / "models/captioner").caption(images) == [item["answer"] for item in items]
    (prediction,) = Classifier.load(tmp_path / "models/classifier").classify(
        [picture(9, "white")], classes=["blue", "White"]
    )
    assert prediction.label == "White"


def test_a_fit_in_python_gives_the_pipelines_weights(project, tmp_path):
    settings = {key: SMALL[key] for key in ("train", "align", "connector")}
    Captioner.fit(project.folder.parent / "captions/captions.csv", settings=settings).save(tmp_path)
    for path in (project.folder / "data/models/captioner").iterdir():
        assert path.name == "README.md" or (tmp_path / path.name).read_bytes() == path.read_bytes(), path.name


def test_a_change_to_the_adapter_runs_no_extraction_or_training(project):
    project.set(adapter={"shots": 2})
    project.edit("bridgelib/adapter/ridge.py", "_ANCHOR_RIDGE = 0.1", "_ANCHOR_RIDGE = 0.2")
    project.edit("bridgelib/core/images.py", "\nSUFFIXES", "\n# A comment\nSUFFIXES")
    assert project.stages_run("repro") == ["fit_adapter", "evaluate_adapter", "report", "track"]


def test_experiments_and_a_queued_sweep_each_get_a_complete_run(project):
    baseline = project.metrics()
    project.run("dvc", "exp", "run", "--queue", "--name", "sweep", "-S", "adapter.shots=1,16")
    project.run("dvc", "exp", "run", "--run-all", "--jobs", "2")
    assert "extract_captions" not in project.stages_run("exp", "run", "--name", "random", "-S", "init=random")
    shown, runs = project.run("dvc", "exp", "show", "--csv"), project.runs()
    for name, key, value in (
        ("random", "init", "random"),
        ("sweep-1", "adapter.shots", "1"),
        ("sweep-2", "adapter.shots", "16"),
    ):
        assert f"{name}," in shown
        assert runs[name].data.params[key] == value
        assert runs[name].data.tags["mlflow.source.git.commit"] == project.run("git", "rev-parse", "HEAD").strip()
        assert runs[name].data.metrics.keys() == project.first_runs["bridgelib"]["workspace"].data.metrics.keys()
    assert runs["sweep-1"].data.metrics["captions.val_loss"] == baseline["captions"]["val_loss"]
    assert runs["random"].data.metrics["captions.val_loss"] != baseline["captions"]["val_loss"]


def test_a_mistyped_key_or_value_is_an_error(project):
    assert "train.lrr" in project.run("dvc", "exp", "run", "-S", "train.lrr=1", fails=True)
    assert "shotz" in project.run("python", "-m", "stages.fit_adapter", "adapter.shotz=1", fails=True)
    assert "adapter.shots is 0" in project.run("python", "-m", "stages.fit_adapter", "adapter.shots=0", fails=True)


def test_code_edited_while_its_stage_runs_fails_that_stage(project):
    with project.start("python", "-m", "stages.anchors") as stage:
        while stage.poll() is None:
            with (project.folder / "bridgelib/backbones/encoder/text.py").open("a") as file:
                file.write("EDITED = 1\n")
            time.sleep(0.5)
        assert "changed while this stage ran" in stage.stdout.read()
    assert stage.returncode == 1


def test_ctrl_c_prints_no_traceback_and_closes_the_run(project):
    before = project.count_runs("bridgelib-stages")
    with project.start("dvc", "repro", "--force", "--single-item", "train") as job:
        while project.count_runs("bridgelib-stages") == before:
            assert job.poll() is None, job.stdout.read()
            time.sleep(0.2)
        os.killpg(job.pid, signal.SIGINT)
        assert "Traceback" not in job.communicate(timeout=60)[0]
    assert project.runs("bridgelib-stages")["train"].info.status == "KILLED"


OWN_STAGES = """
  bare:
    cmd: echo nothing
  sizes:
    foreach: ${mine.sizes}
    do:
      cmd: 'echo "size: ${item}" > size-${item}.yaml'
      metrics: [{"size-${item}.yaml": {cache: false}}]
  weigh:
    cmd: 'echo "weight: $(cut -d" " -f2 own.yaml)" > weight.yaml'
    deps: [data/models/classifier]
    params: [{own.yaml: [factor]}, extra]
    metrics: [weight.yaml]

artifacts:"""


def test_own_stages_run_in_any_form_and_their_metrics_reach_the_experiments_run(project):
    project.edit("dvc.yaml", "\nartifacts:", OWN_STAGES)
    project.set(mine={"sizes": [1, 2]}, extra=5)
    (project.folder / "own.yaml").write_text("factor: 3\n")
    assert project.stages_run("repro") == ["track", "bare", "sizes@1", "sizes@2", "weigh"]
    run = project.runs()["workspace"].data
    assert [run.metrics[name] for name in ("weight", "size-1.yaml/size", "size-2.yaml/size")] == [3, 1, 2]
    assert (run.params["own.yaml/factor"], run.params["extra"]) == ("3", "5")
    assert project.stages_run("repro") == ["bare"]

    project.run("git", "add", "--all")
    project.run("dvc", "exp", "run", "--temp", "--name", "heavier", "-S", "own.yaml:factor=4")
    run = project.runs()["heavier"].data
    assert (run.metrics["weight"], run.metrics["size-2.yaml/size"], run.params["own.yaml/factor"]) == (4, 2, "4")
    assert "captions.cider" in run.metrics


@pytest.mark.parametrize(("off", "left"), [("captions", "adapter"), ("classes", "captions")])
def test_either_task_runs_alone(project, off, left):
    expected = {left: project.metrics()[left]}
    project.set(data={off: None})
    project.run("dvc", "repro")
    assert project.metrics() == expected
    openers = {
        ".json": lambda path: json.loads(path.read_bytes()),
        ".safetensors": load_file,
        ".parquet": pq.read_table,
    }
    for path in (project.folder / "data").rglob("*"):
        if path.suffix in openers:
            openers[path.suffix](path)
    assert (
        list((project.folder / "data/models" / {"captions": "captioner", "classes": "classifier"}[off]).iterdir()) == []
    )
    assert project.stages_run("repro") == []


def test_new_bytes_under_an_old_name_are_noticed_and_encoded_alone(project):
    project.run("dvc", "repro", "extract_captions")
    path = project.folder.parent / "captions/images/0.png"
    original = path.read_bytes()
    try:
        picture(999).save(path)
        assert "16 images, 1 of them new" in project.run("dvc", "repro", "extract_captions")
    finally:
        path.write_bytes(original)


def test_a_renamed_image_trains_nothing_again(project):
    (image := project.folder.parent / "classes/red/0.png").rename(moved := image.with_name("moved.png"))
    try:
        assert set(project.stages_run("repro", "evaluate_adapter")) == {"prepare_classes", "extract_classes", "anchors"}
    finally:
        moved.rename(image)
