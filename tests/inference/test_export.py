import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from huggingface_hub import ModelCard

from bridgelib import BridgeError, Captioner
from bridgelib.backbones.language.tree import Rows
from bridgelib.backbones.pinning import Backbone
from bridgelib.captioning.guide import Guide
from bridgelib.captioning.settings import DecodeSettings
from bridgelib.captioning.turns import Question
from bridgelib.cli import main
from bridgelib.inference.bundle import CAPTIONER, CLASSIFIER, frozen_models
from bridgelib.inference.card import card_text
from bridgelib.inference.export.folder import export_captioner
from tests.tiny import picture

QUESTION = "Which <|end|> colour is it?"
WITHOUT_BRIDGELIB = """
import json, sys
sys.modules["bridgelib"] = None
from transformers import AutoModelForImageTextToText, AutoProcessor, pipeline

question, *images = sys.argv[1:4]
found = []
for folder in sys.argv[4:]:
    processor = AutoProcessor.from_pretrained(folder, trust_remote_code=True)
    model = AutoModelForImageTextToText.from_pretrained(folder, trust_remote_code=True)
    inputs = processor(images=images, text=["", question])
    sequences = model.generate(**inputs)
    texts = processor.batch_decode(sequences, skip_special_tokens=True)
    assert texts == processor.batch_decode(sequences[:, inputs.input_ids.shape[1] :], skip_special_tokens=True)

    chats = [
        [{"role": "user", "content": [{"type": "image", "image": image}, {"type": "text", "text": text}]}]
        for image, text in zip(images, ["", question])
    ]
    pipe = pipeline("image-text-to-text", folder, trust_remote_code=True)
    assert texts == [own["generated_text"][-1]["content"] for (own,) in pipe(chats, batch_size=2)]
    assert texts[1] == pipe(images[1], question, return_full_text=False)[0]["generated_text"]

    chat = chats[0] + [{"role": "assistant", "content": "red"}, {"role": "user", "content": question}]
    prompt = processor.apply_chat_template(chat, add_generation_prompt=True, tokenize=True)[0]
    whole = processor(images[0], processor.apply_chat_template(chat + [{"role": "assistant", "content": "it is"}]))
    labels = whole.input_ids.clone()
    labels[:, : len(prompt)] = -100
    loss = model(**whole, labels=labels).loss
    model(**inputs, labels=inputs.input_ids).loss.backward()
    assert model.connector.first.weight.grad.norm() > 0
    texts = [text.rstrip(chr(0xFFFD)).strip() for text in texts]
    found.append([model(**inputs).logits[:, -1].tolist(), texts, loss.item()])
print(json.dumps(found))
"""


@torch.no_grad()
def test_transformers_alone_gives_the_same_logits_and_captions(world, bundles, tmp_path):
    images = [tmp_path / "wide.png", tmp_path / "tall.png"]
    picture(0, "red", (40, 16)).save(images[0])
    picture(1, "blue", (16, 20)).save(images[1])
    other = world.model("gemma2", chat=True, keep=0.5)
    other.guide = Guide(
        terms=torch.arange(50, 300),
        rarity=torch.rand(251),
        usual=torch.rand(250),
        centre=torch.zeros(32),
        weight=torch.randn(32, 250).half(),
        nats=torch.tensor(2.0),
    )
    other.paired, other.longest_answer = (
        replace(other.paired, encoder=world.models.encoder("naflex", layer=-2, max_patches=64)),
        4,
    )
    other.offsets.normal_()
    Captioner.write(tmp_path / "other", other, Captioner.load(bundles / "captioner").decode, low=False)
    Captioner.write(tmp_path / "low", other, DecodeSettings(beams=1), low=True)
    cases = {tmp_path / "one": bundles / "captioner", tmp_path / "two": tmp_path / "other"}
    cases[tmp_path / "four"] = tmp_path / "low"
    cases[tmp_path / "three"] = tmp_path / "with-a-tower"
    with torch.enable_grad():
        world.write_captioner(tmp_path / "with-a-tower", "gemma3-large")
    for folder, bundle in cases.items():
        assert main(["export", "--model", str(bundle), str(folder)]) == 0

    output = subprocess.check_output([sys.executable, "-c", WITHOUT_BRIDGELIB, QUESTION, *images, *cases], cwd=tmp_path)
    for bundle, (logits, captions, loss) in zip(cases.values(), json.loads(output), strict=True):
        captioner = Captioner.load(bundle, precision="fp32")
        for image, question, row, caption in zip(images, ["", QUESTION], logits, captions, strict=True):
            prefix = captioner.model.prefix(*captioner.encoder.encode([image]), Question(question), low=captioner.low)
            np.testing.assert_allclose(
                row, captioner.model.decoder(len(prefix)).start(Rows.of(prefix[None])).logits[0], atol=5e-3
            )
            assert [caption] == captioner.caption(image, prompt=question)
        (example,) = captioner.model.prompter.examples([("", QUESTION, "it is", (("", "red"),))])
        ours = captioner.model.losses(list(captioner.encoder.encode(images[:1])), [example.turns], low=captioner.low)
        assert loss == pytest.approx(ours.mean().item(), abs=5e-3)


def test_export_overwrites_nothing(bundles, tmp_path):
    (tmp_path / "mine.txt").touch()
    with pytest.raises(BridgeError, match="not empty"):
        export_captioner(bundles / "captioner", tmp_path)


def test_an_export_can_be_published(world, bundles, tmp_path):
    shutil.copytree(bundles / "captioner", tmp_path / "bundle")
    backbones = frozen_models(tmp_path / "bundle")
    card = card_text(CAPTIONER, backbones, world.corpus, {"init": str(tmp_path)}, {}, parent=f"`{tmp_path}` at `1`")
    (tmp_path / "bundle/README.md").write_text(card)
    export_captioner(tmp_path / "bundle", tmp_path / "out")
    files = list((tmp_path / "out").iterdir())
    assert [path.name for path in files if str(tmp_path.parent).encode() in path.read_bytes()] == []
    assert {path.stat().st_mode for path in files} == {(tmp_path / "bundle/README.md").stat().st_mode}
    assert not [path.name for path in files if "torch.library" in path.read_text("latin-1")]  # Two copies would clash.
    exported = ModelCard.load(tmp_path / "out/README.md")
    assert (exported.data.library_name, exported.data.pipeline_tag) == ("transformers", "image-text-to-text")
    assert exported.text.lstrip().startswith("# A bridgelib captioner")


def test_a_card_names_its_hub_models_to_the_hub(world):
    backbones = {"encoder": Backbone("some/encoder", "0" * 40), "language model": world.models.lm().backbone}
    fields = ModelCard(card_text(CLASSIFIER, backbones, world.corpus, {}, {})).data
    assert (fields.base_model, fields.pipeline_tag) == (["some/encoder"], "image-classification")
