"""On a real NVIDIA card, against the CPU and against the plain path."""

from functools import partial

import numpy as np
import pytest
import torch

from bridgelib import Captioner, Classifier
from bridgelib.backbones.encoder.vision import VisionEncoder
from bridgelib.backbones.language.model import LanguageModel
from bridgelib.captioning.dataset import CaptionSet
from bridgelib.captioning.model import CaptionModel
from bridgelib.captioning.settings import PromptSettings, TrainSettings
from bridgelib.captioning.training.captions import step_gradients, train_captioner
from bridgelib.captioning.training.graphs import LossGraphs
from bridgelib.captioning.training.loop import Callbacks
from bridgelib.core.runtime import Runtime, take_over_process
from bridgelib.core.settings import RuntimeSettings
from tests.faults import contents
from tests.tiny import FP32, LANGUAGE_MODELS

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
CUDA_FP32, CUDA_BF16 = (Runtime(torch.device("cuda"), precision) for precision in ("fp32", "bf16"))


@pytest.fixture(autouse=True)
def as_in_a_stage():
    take_over_process(RuntimeSettings("cuda"))
    yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture
def replays(monkeypatch):
    """The graphs that were replayed."""
    replayed, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replayed.append(graph) or replay(graph))
    return replayed


def caption_set(world, name, runtime, keep=1.0):
    model = world.model("llama" if name == "own" else name, runtime, keep=keep)
    if name == "own":
        lm = LanguageModel.load_quickly(model.lm.backbone, runtime)
        model = CaptionModel.start(model.paired, lm, PromptSettings())
    return CaptionSet(model, world.store, world.corpus.texts_of("train"))


def with_lora(train):
    generator = torch.Generator().manual_seed(0)
    for weight in (weights := train.model.attach_lora(2, 0)):
        weight.data.copy_(0.1 * torch.randn(weight.shape, generator=generator))
    return weights


def loss_and_gradient(train, lora, members, **options):
    (module := torch.nn.ModuleList([train.model, torch.nn.ParameterList(lora)])).zero_grad()
    loss = step_gradients(module, train, list(members), low=False, **options)
    return loss, torch.cat([weight.grad.flatten() for weight in module.parameters() if weight.grad is not None]).cpu()


@pytest.mark.parametrize("kind", ["fixed", "naflex"])
@pytest.mark.parametrize(("runtime", "tolerance"), [(CUDA_FP32, 2e-3), (CUDA_BF16, 3e-2)])
def test_features_are_the_cpus(world, models, kind, runtime, tolerance):
    found, expected = (VisionEncoder(models.encoder(kind), one).encode(world.paths.values()) for one in (runtime, FP32))
    for ours, right in zip(found, expected, strict=True):
        for one, other in ((ours.patches, right.patches.astype(np.float32)), (ours.pooled, right.pooled)):
            assert np.linalg.norm(one - other) < tolerance * np.linalg.norm(other)


@pytest.mark.parametrize("name", ["own", *LANGUAGE_MODELS])
def test_a_step_gives_the_cpus_loss_and_gradients_however_often_its_shape_came(world, replays, name):
    on_cpu, on_card = (caption_set(world, name, runtime) for runtime in (FP32, CUDA_FP32))
    expected = partial(loss_and_gradient, on_cpu, with_lora(on_cpu))
    found = partial(loss_and_gradient, on_card, lora := with_lora(on_card), graphs=LossGraphs(on_card.model.lm, lora))
    first = {}
    for members in [range(8), range(8, 16), range(3, 6)] * 3:
        (loss, gradient), (right_loss, right_gradient) = found(members), expected(members)
        assert loss == pytest.approx(right_loss, rel=1e-4)
        assert (gradient - right_gradient).norm() < 1e-3 * right_gradient.norm()
        assert torch.equal(gradient, first.setdefault(members, gradient))
    if name in ("own", "llama", "qwen3", "gemma2", "gpt2", "jais3"):
        assert len(replays) >= 6


@pytest.mark.parametrize("name", ["own", "qwen3"])
def test_training_in_bf16_learns_and_a_resumed_run_gives_the_same_bytes(world, tmp_path, replays, name):
    def trained(folder, log=lambda *_: None):
        train, settings = caption_set(world, name, CUDA_BF16, keep=0.5), TrainSettings(epochs=8, lr=0.01, dropout=0.1)
        callbacks = Callbacks(log, tmp_path / f"{folder}.checkpoint", seconds_between_checkpoints=0)
        state = train_captioner(train, None, settings, callbacks=callbacks, lm_weights=with_lora(train), lm_lr=0.01)
        train.model.save(tmp_path / folder)
        return state.losses

    def interrupt(_name, _value, step):
        if step == 20:
            raise KeyboardInterrupt

    losses = trained("unbroken")
    assert losses[-1] < losses[0] / 2
    assert len(replays) > len(losses) / 2
    with pytest.raises(KeyboardInterrupt):
        trained("resumed", interrupt)
    assert trained("resumed") == losses
    assert contents(tmp_path / "resumed") == contents(tmp_path / "unbroken")


@pytest.mark.parametrize("options", [{"beams": 1}, {"beams": 4}, {"rerank": True}])
def test_a_bundle_gives_the_cpus_captions(world, bundles, options):
    found, expected = (
        Captioner.load(bundles / "captioner", device=device, precision="fp32").caption(world.paths.values(), **options)
        for device in ("cuda", "cpu")
    )
    assert found == expected


def test_a_bundle_gives_the_cpus_classes(world, bundles):
    found, expected = (
        Classifier.load(bundles / "classifier", device=device, precision="fp32").classify(world.paths.values())
        for device in ("cuda", "cpu")
    )
    assert [one.label for one in found] == [one.label for one in expected]
