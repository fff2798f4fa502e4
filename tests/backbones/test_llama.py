import json
import shutil
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file, save_file

from bridgelib import Captioner
from bridgelib.backbones.language.lean import Twins
from bridgelib.backbones.language.llama import is_plain_llama
from bridgelib.backbones.language.model import LanguageModel
from bridgelib.backbones.language.probe import fastest_decoder, fastest_scorer
from bridgelib.backbones.language.stored_tokenizer import StoredTokenizer, definition_of
from bridgelib.backbones.language.tree import Rows
from bridgelib.backbones.pinning import Backbone
from bridgelib.core.errors import BridgeError
from bridgelib.inference.captioner import load_bundle
from tests.standins import SMOLLM
from tests.tiny import BF16, FP32


@pytest.mark.parametrize("packs", [True, False])
@pytest.mark.parametrize("runtime", [FP32, BF16])
@pytest.mark.parametrize("name", ["llama", "real"])  # One is stored in fp32, and the other in bf16.
@torch.no_grad()
def test_it_gives_the_logits_of_the_stock_models_twin(models, monkeypatch, name, runtime, packs):
    if not packs:
        monkeypatch.setattr(LanguageModel, "can_pack", False)
    stock = LanguageModel.load(SMOLLM, runtime) if name == "real" else models.lm(name, runtime)
    own = LanguageModel.load_quickly(stock.backbone, runtime, tokenizer=StoredTokenizer(definition_of(stock.tokenizer)))
    assert own.description.context == stock.description.context
    ids, logits = torch.randint(300, (3, 9), generator=torch.Generator().manual_seed(0)), []
    for lm in (stock, own):
        decoding = fastest_decoder(Twins(lm), 12).start(Rows.of(lm.embed(ids)))
        decoding.advance(torch.tensor([[0, 0], [2, 2]]), lm.embed(ids[:2, :2]))
        logits.append(decoding.logits)
    torch.testing.assert_close(*logits)


def test_a_bundle_with_lora_answers_as_it_does_in_the_stock_classes(world, bundles):
    quick, paths = Captioner.load(bundles / "captioner", precision="fp32"), list(world.paths.values())[:8]
    model, decode, low = load_bundle(bundles / "captioner", FP32)
    assert quick.model.lm.is_own
    assert not model.lm.is_own
    assert quick.caption(paths) == Captioner(model, decode, low=low).caption(paths)


@pytest.mark.parametrize(
    "change",
    [{"mlp_bias": True}, {"hidden_act": "gelu"}, {"rope_parameters": {"rope_type": "llama3", "rope_theta": 1e4}}],
    ids=str,
)
def test_any_other_llama_is_left_to_transformers(models, tmp_path, change):
    plain = models.lm().backbone
    config = shutil.copytree(plain.folder, tmp_path / "other") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    assert is_plain_llama(plain)
    assert not is_plain_llama(Backbone.pin(str(config.parent)))


def test_answering_does_not_import_transformers(world, bundles):
    script = f"""
import sys
from bridgelib import Captioner, Classifier
image = {str(next(iter(world.paths.values())))!r}
Classifier.load({str(bundles / "classifier")!r}).classify(image)
Captioner.load({str(bundles / "captioner")!r}).caption(image)
print(*sys.modules)
"""
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"transformers", "sympy"} & set(loaded)


@pytest.mark.parametrize("recomputes", [False, True])
def test_its_gradient_is_the_stock_models(models, recomputes):
    stock = models.lm()
    own, embeds = LanguageModel.load_quickly(stock.backbone, FP32), torch.randn(2, 7, stock.width, requires_grad=True)
    own.recomputes = recomputes
    assert own.is_own
    found = fastest_scorer(Twins(own), 7, 7).logits(Rows.of(embeds))
    expected = stock.model(inputs_embeds=embeds).logits[:, -1]
    torch.testing.assert_close(
        *(torch.autograd.grad(logits[:, 5].sum(), embeds) for logits in (found, expected)), atol=1e-4, rtol=1e-4
    )


def test_a_llama_that_lacks_its_head_is_refused(models, tmp_path):
    file = shutil.copytree(models.lm().backbone.folder, tmp_path / "headless") / "model.safetensors"
    save_file({name: weight.clone() for name, weight in load_file(file).items() if "lm_head" not in name}, file)
    with pytest.raises(BridgeError, match="lacks 1 weights"):
        LanguageModel.load_quickly(Backbone.pin(str(file.parent)), FP32)
