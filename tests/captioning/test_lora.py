from dataclasses import replace

import peft
import pytest
import torch

from bridgelib.backbones.language import lora
from bridgelib.captioning.dataset import CaptionSet
from bridgelib.captioning.model import CaptionModel
from bridgelib.captioning.settings import LoraSettings, TrainSettings
from bridgelib.captioning.training.captions import train_captioner
from bridgelib.captioning.training.lora import tune_with_lora


@pytest.mark.parametrize("name", ["llama", "gpt2", "lfm2", "jais3"])
def test_lora_learns_and_the_bundle_holds_what_it_learned(world, tmp_path, name):
    tuned = world.write_captioner(tmp_path, name)
    loaded = CaptionModel.load(tmp_path, world.models.lm(name))
    frozen = CaptionModel(loaded.paired, world.models.lm(name), loaded.prompter)
    as_trained, from_bundle, without = (
        CaptionSet(model, world.store, world.corpus.texts_of("val")).mean_loss(low=False)
        for model in (tuned, loaded, frozen)
    )
    assert from_bundle == pytest.approx(as_trained, rel=1e-3)
    assert from_bundle < without / 2


def test_a_lora_that_does_harm_is_not_kept(world):
    model, train = world.model(), world.corpus.texts_of("train")
    train_captioner(CaptionSet(model, world.store, train), None, TrainSettings(epochs=10, lr=0.01))
    before = model.connector.first.weight.clone()
    nonsense = replace(world.corpus, texts=[row._replace(text="zzzz") for row in train] + world.corpus.texts_of("val"))
    state = tune_with_lora(model, nonsense, world.store, LoraSettings(epochs=1, lr=0.05), TrainSettings())
    (_, start), (_, end) = state.validations
    assert end > start
    assert torch.equal(model.connector.first.weight, before)
    assert not any(factor.any() for name, factor in lora.factors(model.lm.model).items() if name.endswith("left"))


@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
@pytest.mark.parametrize("name", ["llama", "gpt2"])
@torch.no_grad()
def test_a_change_is_pefts_and_merging_it_keeps_the_logits(models, name):
    ours, theirs, ids = models.lm(name).model, models.lm(name).model, torch.tensor([[5, 80, 200]])
    lora.make_trainable(ours, rank=2, seed=0)
    peft.inject_adapter_in_model(peft.LoraConfig(r=2, lora_alpha=4, target_modules="all-linear"), theirs)
    for place, layer in theirs.named_modules():
        if hasattr(layer, "lora_A"):
            change = ours.get_submodule(place).change
            layer.lora_A.default.weight.copy_(change.right)
            layer.lora_B.default.weight.copy_(change.up.normal_(std=0.1))
    expected = theirs(ids).logits
    torch.testing.assert_close(ours(ids).logits, expected, atol=1e-4, rtol=0)
    lora.merge(ours)
    assert not lora.factors(ours)
    torch.testing.assert_close(ours(ids).logits, expected, atol=1e-4, rtol=0)
