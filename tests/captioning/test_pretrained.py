"""A pretrained vision-language model as the start, against transformers' own model and processor."""

import json

import pytest
import torch
import transformers

from bridgelib import BridgeError, Captioner
from bridgelib.backbones.encoder.patches import nearest_grid
from bridgelib.backbones.encoder.vision import VisionEncoder
from bridgelib.backbones.families import FAMILIES, whole_model
from bridgelib.backbones.language import lora
from bridgelib.backbones.language.model import LanguageModel
from bridgelib.backbones.pinning import Backbone
from bridgelib.captioning import pretrained
from bridgelib.captioning.connectors import projector
from bridgelib.captioning.model import CaptionModel
from bridgelib.captioning.settings import DecodeSettings, LoraSettings, TrainSettings
from bridgelib.captioning.training.lora import tune_with_lora
from bridgelib.captioning.turns import Question
from bridgelib.cli import main
from bridgelib.data.features.extraction import extract
from bridgelib.data.features.store import FeatureStore
from tests.standins import SMOLVLM
from tests.tiny import FP32, picture

PROMPT = "Describe the image."
each_family = pytest.mark.parametrize("family", ["idefics3", "lfm2_vl"])


def messages(*texts, image=None):
    turns = [
        {"role": ("user", "assistant")[place % 2], "content": [{"type": "text", "text": text}]}
        for place, text in enumerate(texts)
    ]
    turns[0]["content"].insert(0, {"type": "image", "image": image})
    return turns


@torch.no_grad()
def our_logits(model, image, question=Question()):
    (features,) = VisionEncoder(model.paired.encoder, FP32).encode([image])
    return model.lm.model(inputs_embeds=model.prefix(features, question)[None]).logits[0, -1]


@torch.no_grad()
def test_smolvlm_gives_the_logits_of_its_own_processor_and_model():
    image, question = picture(0, size=(300, 200)), Question("And its colour?", (("What is it?", "A wall."),))
    processor = SMOLVLM.pretrained(transformers.AutoProcessor, **FAMILIES["idefics3"].one_view)
    turns = messages("What is it?", "A wall.", "And its colour?", image=image)
    inputs = processor.apply_chat_template(
        turns, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt"
    )
    assert inputs.pixel_values.shape == (1, 1, 3, 512, 512)
    expected = whole_model(SMOLVLM, torch.float32)(**inputs).logits[0, -1]
    found = our_logits(pretrained.untuned_captioner(SMOLVLM, PROMPT), image, question)
    torch.testing.assert_close(found, expected, atol=0.02, rtol=0)


@torch.no_grad()
def test_lfm2_vl_gives_the_stock_models_logits_on_an_image_of_its_own_shape(models):
    backbone, image = models.vlm("lfm2_vl"), picture(0, size=(24, 16))
    model = pretrained.untuned_captioner(backbone, PROMPT)
    pixels = transformers.Siglip2ImageProcessorPil(patch_size=4, max_num_patches=24)(image, return_tensors="pt")
    text = model.lm.tokenizer.apply_chat_template(messages(PROMPT), add_generation_prompt=True, tokenize=False)
    ids = model.lm.tokenizer(
        text.replace("<image>", f"<|image_start|>{'<image>' * 6}<|image_end|>"), return_tensors="pt"
    )
    expected = whole_model(backbone, torch.float32)(input_ids=ids.input_ids, **pixels).logits[0, -1]
    torch.testing.assert_close(our_logits(model, image), expected, atol=0.01, rtol=0)


@pytest.mark.parametrize(
    ("pixels", "grid"), [((384, 512), (24, 32)), ((3000, 4000), (26, 36)), ((60, 80), (14, 20)), ((10, 9000), (2, 512))]
)
def test_lfm2_vl_keeps_an_images_size_within_its_budget(pixels, grid):
    assert nearest_grid(pixels[0] / 16, pixels[1] / 16, 256, 1024) == grid


@each_family
def test_a_model_that_we_would_run_wrongly_is_refused_on_loading(models, monkeypatch, family):
    monkeypatch.setattr(projector, "pixel_shuffle", lambda x, n, right=projector.pixel_shuffle: right(x, n).flip(-1))
    with pytest.raises(BridgeError, match="other logits here than in transformers"):
        pretrained.untuned_captioner(models.vlm(family), PROMPT)


def tuned_bundle(world, family, folder):
    model = pretrained.untuned_captioner(world.models.vlm(family), PROMPT)
    extract(world.paths, model.paired.encoder, FP32, folder / "store", folder / "pool", patches=True)
    settings = LoraSettings(epochs=12, lr=0.02, connector_share=0.2)
    tune_with_lora(model, world.corpus, FeatureStore(folder / "store"), settings, TrainSettings())
    Captioner.write(folder / "bundle", model, DecodeSettings(), low=False)
    return folder / "bundle"


@each_family
def test_a_tuned_model_is_exported_as_a_stock_checkpoint(world, tmp_path, family):
    bundle, out, image = tuned_bundle(world, family, tmp_path), tmp_path / "out", picture(99, "green")
    captioner = Captioner.load(bundle, precision="fp32")
    assert "green" in (caption := captioner.caption(image)[0])
    assert not captioner.model.offsets.any()
    with pytest.raises(BridgeError, match="no low-token mode"):
        captioner.caption(image, low=True)

    assert main(["export", "--model", str(bundle), str(out)]) == 0
    assert not list(out.glob("*.py"))
    assert json.loads((out / "config.json").read_text())["model_type"] == family
    stock = Backbone.pin(str(out))
    torch.testing.assert_close(
        our_logits(pretrained.untuned_captioner(stock, PROMPT), image),
        our_logits(captioner.model, image),
        atol=1e-3,
        rtol=0,
    )
    if family == "idefics3":  # LFM2-VL's processor needs torchvision.
        (said,) = transformers.pipeline("image-text-to-text", str(out))(messages(PROMPT, image=image))
        assert said["generated_text"][-1]["content"].strip() == caption


def test_going_on_from_a_bundle_trains_the_lora_that_it_has(world, bundles):
    model = CaptionModel.load(bundles / "captioner", LanguageModel.load(world.models.lm().backbone, FP32))
    before = lora.factors(model.lm.model)
    assert len(model.attach_lora(rank=2, seed=0)) == len(before)
    assert all((after == before[name]).all() for name, after in lora.factors(model.lm.model).items())
