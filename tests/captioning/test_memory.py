import pytest
import torch

from bridgelib.backbones.language.lean import Twins
from bridgelib.backbones.language.probe import fastest_scorer
from bridgelib.backbones.language.runner import Runner
from bridgelib.captioning.dataset import CaptionSet
from bridgelib.captioning.evaluation import evaluate_captioner
from bridgelib.captioning.settings import DecodeSettings, TrainSettings
from bridgelib.captioning.training.captions import train_captioner
from bridgelib.core.errors import BridgeError


def trained(world, name, checkpointing):
    """The losses, and how many values were kept for backward passes."""
    train, kept = CaptionSet(world.model(name), world.store, world.corpus.texts_of("train")), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x.numel()) or x, lambda x: x):
        state = train_captioner(train, None, TrainSettings(epochs=1, activation_checkpointing=checkpointing))
    return state.losses, sum(kept)


@pytest.mark.parametrize("name", ["llama", "qwen3", "gpt2", "lfm2"])
def test_activation_checkpointing_keeps_less_and_changes_nothing(world, name):
    (losses, kept), (recomputed, less) = (trained(world, name, on) for on in (False, True))
    assert recomputed == pytest.approx(losses, rel=1e-6)
    assert less < kept / 2


def too_large(*arguments, **options):
    torch.empty(1 << 60, dtype=torch.uint8)


def full_gpu(*arguments, **options):
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")


@pytest.mark.parametrize("fault", [too_large, full_gpu])
def test_out_of_memory_names_the_setting_to_lower(world, fault):
    model = world.model()
    model.training_loss = fault
    with pytest.raises(BridgeError, match="Lower train.max_tokens, which is 2048, or set train.activation_check"):
        train_captioner(CaptionSet(model, world.store, world.corpus.texts_of("train")), None, TrainSettings())
    del model.training_loss
    model.decoder = fault
    with pytest.raises(BridgeError, match="Lower decode.batch_size .*, which is 64"):
        evaluate_captioner(model, world.corpus, world.store, DecodeSettings(), "full")


def test_running_out_of_memory_in_a_probe_is_said_and_selects_no_slow_path(models, monkeypatch):
    def exhaust(*_):
        raise RuntimeError("DefaultCPUAllocator: can't allocate memory")

    monkeypatch.setattr(Runner, "logits", exhaust)
    with pytest.raises(BridgeError, match="Out of memory. Trying the model"):
        fastest_scorer(Twins(models.lm()), 20, 30)
