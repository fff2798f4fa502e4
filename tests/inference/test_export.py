import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from bridgelib import BridgeError, Captioner
from bridgelib.backbones.language.tree import Rows
from bridgelib.captioning.turns import Question
from bridgelib.cli import main
from bridgelib.inference.export.folder import export_captioner
from tests.tiny import picture

WITHOUT_BRIDGELIB = """
import json, sys
sys.modules["bridgelib"] = None
from transformers import AutoModelForImageTextToText, AutoProcessor

images, found = sys.argv[1:3], []
for folder in sys.argv[3:]:
    processor = AutoProcessor.from_pretrained(folder, trust_remote_code=True)
    model = AutoModelForImageTextToText.from_pretrained(folder, trust_remote_code=True)
    inputs = processor(images=images, text=["", "Which colour is it?"])
    texts = processor.batch_decode(model.generate(**inputs), skip_special_tokens=True)
    found.append([model(**inputs).logits[:, -1].tolist(), [text.rstrip(chr(0xFFFD)).strip() for text in texts]])
print(json.dumps(found))
"""


@torch.no_grad()
def test_transformers_alone_gives_the_same_logits_and_captions(world, bundles, tmp_path):
    images = [tmp_path / "wide.png", tmp_path / "tall.png"]
    picture(0, "red", (40, 16)).save(images[0])
    picture(1, "blue", (16, 20)).save(images[1])
    other = world.model("gemma2", chat=True)
    other.paired, other.longest_answer = replace(other.paired, encoder=world.models.encoder(layer=-2)), 4
    other.offsets.normal_()
    Captioner.write(tmp_path / "other", other, Captioner.load(bundles / "captioner").decode, low=True)
    cases = {tmp_path / "one": bundles / "captioner", tmp_path / "two": tmp_path / "other"}
    cases[tmp_path / "three"] = tmp_path / "with-a-tower"
    with torch.enable_grad():
        world.write_captioner(tmp_path / "with-a-tower", "gemma3-large")
    for folder, bundle in cases.items():
        assert main(["export", "--model", str(bundle), str(folder)]) == 0

    output = subprocess.check_output([sys.executable, "-c", WITHOUT_BRIDGELIB, *images, *cases], cwd=tmp_path)
    for bundle, (logits, captions) in zip(cases.values(), json.loads(output), strict=True):
        captioner = Captioner.load(bundle, precision="fp32")
        for image, question, row, caption in zip(images, ["", "Which colour is it?"], logits, captions, strict=True):
            prefix = captioner.model.prefix(*captioner.encoder.encode([image]), Question(question), low=captioner.low)
            np.testing.assert_allclose(
                row, captioner.model.decoder(len(prefix)).start(Rows.of(prefix[None])).logits[0], atol=5e-3
            )
            assert [caption] == captioner.caption(image, prompt=question)


def test_export_overwrites_nothing(bundles, tmp_path):
    (tmp_path / "mine.txt").touch()
    with pytest.raises(BridgeError, match="not empty"):
        export_captioner(bundles / "captioner", tmp_path)


def test_both_bundles_are_registered_and_answer_through_pyfunc(world, bundles, tmp_path, monkeypatch):
    world.write_captioner(own_code := tmp_path / "own-code", "jais3")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path / 'mlflow.db'}")
    picture(0, "green").save(tmp_path / "a.png")
    script = f"""
import mlflow, pandas
from bridgelib.cli import main
table = pandas.DataFrame({{"image": [open("a.png", "rb").read()]}})
for name, images in ("captioner", ["a.png"]), ("classifier", table):
    main(["log", "--model", {str(bundles)!r} + "/" + name, "--name", name])
    print(mlflow.pyfunc.load_model(f"models:/{{name}}/1").predict(images).iloc[0, 0])
assert main(["log", "--model", {str(own_code)!r}]) == 1
main(["log", "--model", {str(own_code)!r}, "--name", "own", "--trust-remote-code"])
print(mlflow.pyfunc.load_model("models:/own/1").predict(["a.png"]).iloc[0, 0])
"""
    lines = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).splitlines()
    assert lines[::2] == ["models:/captioner/1", "models:/classifier/1", "models:/own/1"]
    assert all("green" in line for line in lines[1::2])
    assert not list(tmp_path.rglob("*.pkl"))
