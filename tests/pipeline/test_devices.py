"""Every stage on a simulated GPU, with tiny stand-ins of the reference pair: NaFlex into Jais 3."""

import json
import re

import pytest

from bridgelib.pipeline.declaration import declarations
from tests.pipeline.project import ROOT, Project, write_classes
from tests.tiny import write_captions

WITH_A_MODEL = [
    "language_statistics", "extract_captions", "align", "train", "lora",
    "evaluate_captions", "extract_classes", "anchors"
]  # fmt: skip


@pytest.mark.parametrize(("device", "precision"), [("cuda", "bf16"), ("mps", "fp32")])
def test_every_stage_keeps_to_the_devices_rules(models, tmp_path, device, precision):
    project, captions = Project.copy_of_this_one(tmp_path / "project"), write_captions(tmp_path / "captions", 16)
    project.set(
        data={"captions": str(captions), "classes": str(write_classes(tmp_path / "classes"))},
        encoder=models.encoder("naflex").backbone.id,
        lm=models.lm("jais3").backbone.id,
        trust_remote_code=True,
        features={"max_patches": 100},
        connector={"hidden": 48},
        align={"epochs": 2},
        train={"epochs": 1, "activation_checkpointing": True},
        lora={"epochs": 1},
        comparison={"seeds": 2, "baselines": ["gda"]},
    )
    output = project.run("python", "-m", "tests.devices", device, *declarations(), PYTHONPATH=str(ROOT))
    counts = dict(re.findall(r"(\w+) ran (\d+) operators", output))
    assert list(counts) == list(declarations())
    assert [
        stage for stage, count in counts.items() if int(count) and stage != "pin_lm"
    ] == WITH_A_MODEL  # That times it.
    assert output.count(f"Running on {device} in {precision}.") == len(WITH_A_MODEL)
    assert "disagrees" not in output
    assert project.metrics()["captions"]["low"]["val_loss"] > 0

    command = [
        "bridgelib",
        "caption",
        "--json",
        "--model",
        "data/models/captioner",
        str(tmp_path / "captions/images/0.png"),
    ]
    assert "--trust-remote-code" in project.run(*command, fails=True)
    assert "caption" in json.loads(project.run(*command, "--trust-remote-code").splitlines()[-1])
