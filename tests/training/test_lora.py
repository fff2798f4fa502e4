import pytest

from bridgelib.captioning.dataset import CaptionSet
from bridgelib.captioning.model import CaptionModel


@pytest.mark.parametrize("name", ["llama", "gpt2", "lfm2"])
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
