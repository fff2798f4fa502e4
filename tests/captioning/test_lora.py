from dataclasses import replace

import pytest
import torch

from bridgelib.captioning.dataset import CaptionSet
from bridgelib.captioning.model import CaptionModel
from bridgelib.captioning.settings import LoraSettings, TrainSettings
from bridgelib.captioning.training.captions import train_captioner
from bridgelib.captioning.training.lora import tune_with_lora


@pytest.mark.parametrize("name", ["llama", "gpt2", "lfm2", "jais3"])
def test_lora_learns_and_the_bundle_holds_what_it_learned(world, tmp_path, name):
    tuned = world.write_captioner(tmp_path, name)
    merged = CaptionModel.load(tmp_path, world.models.lm(name))
    frozen = CaptionModel(merged.paired, world.models.lm(name), merged.prompter)
    with_peft, from_bundle, without = (
        CaptionSet(model, world.store, world.corpus.texts_of("val")).mean_loss(low=False)
        for model in (tuned, merged, frozen)
    )
    assert from_bundle == pytest.approx(with_peft, rel=1e-3)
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
    assert not any(factor.any() for name, factor in model.lm_changes.items() if name.endswith("left"))
