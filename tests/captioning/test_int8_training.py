import logging
from contextlib import nullcontext

import pytest
import torch

from bridgelib.backbones.language import int8_twin
from bridgelib.backbones.language.model import LanguageModel
from bridgelib.captioning.dataset import CaptionSet
from bridgelib.captioning.model import CaptionModel
from bridgelib.captioning.settings import PromptSettings, TrainSettings
from bridgelib.captioning.training.captions import step_gradients, train_captioner
from bridgelib.core import runtime
from tests.tiny import BF16, INT8, LANGUAGE_MODELS, needs_int8

pytestmark = needs_int8
LONG, SHORT = 1e20, 0  # amounts of work


@pytest.fixture(autouse=True)
def afresh(caplog):
    torch.compiler.reset()
    caplog.set_level(logging.INFO)


@pytest.fixture
def graphs(monkeypatch):
    """Those that were traced. They run as they are, since C++ takes half a minute."""
    traced, real = [], torch.compile

    def backend(graph, _inputs):
        traced.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", lambda function, **_: real(function, fullgraph=True, backend=backend))
    return traced


def caption_set(world, name="own"):
    model = world.model("llama" if name == "own" else name, INT8)
    if name == "own":
        model = CaptionModel.start(model.paired, LanguageModel.load_quickly(model.lm.backbone, INT8), PromptSettings())
    return CaptionSet(model, world.store, world.corpus.texts_of("train"))


def gradient(train, members, lora=()):
    module = torch.nn.ModuleList([train.model, torch.nn.ParameterList(lora)])
    module.zero_grad()
    step_gradients(module, train, list(members), low=False)
    return torch.cat([weight.grad.flatten() for weight in lora or train.model.parameters()])


def assert_close_but_rounded(found, expected):
    assert not torch.equal(found, expected)
    assert (found - expected).norm() < 0.3 * expected.norm()


@pytest.mark.parametrize("work", [SHORT, LONG])
def test_its_gradients_are_the_plain_ones_at_any_shape_and_it_scores_nothing(world, work):
    train, batches = caption_set(world), [range(8), range(3, 9), [2]]
    plain, loss = [gradient(train, batch) for batch in batches], train.mean_loss(low=False)
    with train.in_int8(8, work):
        for batch, expected in zip(batches, plain, strict=True):
            assert_close_but_rounded(found := gradient(train, batch), expected)
            assert torch.equal(gradient(train, batch), found)
        assert train.mean_loss(low=False) == loss
    assert torch.equal(gradient(train, batches[0]), plain[0])


@pytest.mark.parametrize("name", ["own", "llama", "qwen2", "gpt2", "jais3"])
def test_one_graph_serves_every_layer_and_step_with_lora_too(world, graphs, name):
    train = caption_set(world, name)
    lora = train.model.attach_lora(2, 0)
    expected = gradient(train, range(8), lora)
    with train.in_int8(8, LONG):
        assert_close_but_rounded(gradient(train, range(8), lora), expected)
    assert len(graphs) == 1


@pytest.mark.parametrize("name", LANGUAGE_MODELS)
@pytest.mark.skipif(INT8.dtype != torch.float32, reason="beside bf16, int8 is always compiled")
def test_uncompiled_it_serves_any_model_that_packs(world, name):
    train = caption_set(world, name)
    expected = gradient(train, range(8))
    with train.in_int8(8, SHORT):
        assert_close_but_rounded(gradient(train, range(8)), expected)


def test_recomputing_the_layers_changes_nothing(world, graphs):
    train, found = caption_set(world), []
    for train.model.lm.recomputes in (False, True):
        with train.in_int8(8, LONG):
            found.append(gradient(train, range(8)))
    assert torch.equal(*found)


def test_without_a_compiler_training_goes_on(world, caplog, monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    train = caption_set(world)
    with train.in_int8(8, SHORT) if INT8.dtype == torch.float32 else nullcontext():
        expected = gradient(train, range(8))
    with torch._inductor.config.patch({"cpp.cxx": (str(tmp_path / "g++"),)}), train.in_int8(8, LONG):
        assert torch.equal(gradient(train, range(8)), expected)
    assert "C++ compiler" in caplog.text


def test_a_model_that_int8_would_harm_stays_in_floats(world, graphs, caplog, monkeypatch):
    monkeypatch.setattr(int8_twin, "_MEAN_ERROR", 1e-4)
    train = caption_set(world)
    expected = gradient(train, range(8))
    with train.in_int8(8, LONG):
        assert torch.equal(gradient(train, range(8)), expected)
    assert "not exact enough" in caplog.text


def test_only_long_training_in_int8_is_compiled(world, graphs, monkeypatch):
    train_captioner(caption_set(world), None, TrainSettings(epochs=1))
    assert not graphs
    monkeypatch.setattr(int8_twin, "_WORK_TO_COMPILE", 1)
    monkeypatch.setattr(int8_twin, "_WORK_TO_CALIBRATE", 1)
    train_captioner(caption_set(world), None, TrainSettings(epochs=1))
    assert graphs


@pytest.mark.parametrize("has_bf16", [False, True])
def test_training_of_middle_length_is_in_int8_only_beside_fp32(monkeypatch, has_bf16):
    monkeypatch.setattr(runtime, "has_bf16", lambda _: has_bf16)
    assert [int8_twin.int8_pays(INT8, work) for work in (SHORT, 5e12, LONG)] == [False, not has_bf16, True]
    assert not int8_twin.int8_pays(BF16, LONG)
