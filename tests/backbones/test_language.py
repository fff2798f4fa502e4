import shutil
from dataclasses import asdict

import pytest
import torch

from bridgelib.backbones.language import lora
from bridgelib.backbones.language.budget import bytes_a_token, images_at_once, tokens_at_once
from bridgelib.backbones.language.lean import Twins
from bridgelib.backbones.language.model import LanguageModel
from bridgelib.backbones.language.norms import lean_forwards
from bridgelib.backbones.language.probe import fastest_decoder, fastest_scorer
from bridgelib.backbones.language.tree import Rows
from bridgelib.backbones.pinning import Backbone
from bridgelib.core.errors import BridgeError
from bridgelib.core.runtime import Runtime
from tests.standins import SMOLLM
from tests.tiny import BF16, FP32, LANGUAGE_MODELS

PACKS_BF16 = torch.ops.mkldnn._is_mkldnn_bf16_supported()
# What each architecture must do without. The others take every shortcut.
DROPPED = {
    "gemma2": {"lean_attention"},
    "gemma3-window": {"shares_prefixes"},
    "lfm2": {"shares_prefixes"},
    "falcon-h1": {"shares_prefixes"},
    "bloom": {"shares_prefixes"},
    "mpt": {"shares_prefixes"},
}


def dropped(runner):
    return {name for name, on in asdict(runner.shortcuts).items() if not on}


@pytest.mark.parametrize("runtime", [FP32, BF16], ids=["fp32", "bf16"])
@pytest.mark.parametrize("name", LANGUAGE_MODELS)
def test_the_probe_keeps_each_shortcut_exactly_where_it_is_right(models, name, runtime):
    twins = Twins(models.lm(name, runtime))
    expected = DROPPED.get(name, set()) | ({"packs"} if runtime is BF16 and not PACKS_BF16 else set())
    assert dropped(fastest_scorer(twins, 30, 50)) - {"caches"} == expected
    assert dropped(fastest_decoder(twins, 30)) == expected


def test_a_sliding_window_matters_only_past_its_length(models):
    twins = Twins(models.lm("gemma3-window"))
    assert fastest_scorer(twins, 12, 30).shortcuts.shares_prefixes
    assert not fastest_scorer(twins, 13, 30).shortcuts.shares_prefixes


def test_the_default_model_takes_every_shortcut():
    assert not dropped(fastest_decoder(Twins(LanguageModel.load(SMOLLM, BF16 if PACKS_BF16 else FP32)), 30))


def test_a_twin_leaves_its_model_as_it_was(models):
    lm, ids = models.lm("qwen3"), torch.tensor([[5, 80, 200]])
    before = lm.model(ids).logits
    fastest_decoder(Twins(lm), 30)
    assert torch.equal(lm.model(ids).logits, before)


@pytest.mark.parametrize(
    ("name", "norms"), [("llama", 5), ("gemma3", 13), ("gpt2", 5), ("jais3", 5), ("jais3-grouped", 0)]
)
def test_a_norm_is_told_by_what_it_does(models, name, norms):
    assert len(lean_forwards(models.lm(name).model, torch.float32)) == norms


def test_a_model_that_would_not_fit_three_times_is_not_packed(models, monkeypatch):
    lm = models.lm()
    monkeypatch.setattr(Runtime, "memory", 4 * lm.weight_bytes)
    assert dropped(fastest_decoder(Twins(lm), 30)) == {"packs"}


@pytest.mark.parametrize("name", ["llama", "qwen3", "gemma3", "gpt2"])
def test_the_budget_covers_what_a_backward_pass_keeps(models, name):
    lm, kept = models.lm(name, BF16), {}
    runner, embeds = fastest_scorer(Twins(lm), 20, 20), torch.randn(4, 20, lm.width, requires_grad=True)
    rows = Rows(embeds, torch.ones(4, 20, 20, dtype=torch.bool).tril(), torch.arange(80))

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        runner.logits(rows)
    assert 0.3 < sum(storage.nbytes() for storage in kept.values()) / (80 * bytes_a_token(lm)) < 1.1


def test_a_larger_card_gets_larger_passes(models, monkeypatch):
    lm, sizes = models.lm(), []
    assert (tokens_at_once(lm), images_at_once(lm)) == (2048, 64)
    lm.runtime = Runtime(torch.device("cuda"), "fp32")
    for tokens in (0, 2000, 20000, 10**9):
        monkeypatch.setattr(Runtime, "memory", lm.weight_bytes + tokens * bytes_a_token(lm))
        sizes.append(tokens_at_once(lm))
    assert sizes == [256, 1000, 10000, 32768]


def test_lora_reaches_the_text_layers_and_no_vision_tower(models):
    lora.make_trainable(model := models.lm("gemma3-large").model, rank=2, seed=0)
    changed = {name.partition("/")[0] for name in lora.factors(model)}
    assert len(changed) == 14
    assert all(".language_model.layers." in name for name in changed)


def test_a_sequence_past_the_context_is_refused_by_name(models):
    with pytest.raises(BridgeError, match=r"97 tokens, past the context of .*gpt2.*96"):
        fastest_scorer(Twins(models.lm("gpt2")), 97, 97)


def test_a_models_own_code_runs_only_when_allowed(models, tmp_path):
    folder, ran = shutil.copytree(models.lm("jais3").backbone.folder, tmp_path / "own"), tmp_path / "ran"
    with (folder / "modeling_k2_horizon.py").open("a") as code:
        code.write(f"open({str(ran)!r}, 'w').close()")
    with pytest.raises(BridgeError, match="trust_remote_code=true"):
        LanguageModel.load(Backbone.pin(str(folder)), FP32)
    assert not ran.exists()
    LanguageModel.load(Backbone.pin(str(folder)), FP32, trust_remote_code=True)
    assert ran.exists()
