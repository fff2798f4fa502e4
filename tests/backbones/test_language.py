import json
import shutil

import pytest
import torch
import transformers

from bridgelib.backbones.language.llama import LlamaRunner
from bridgelib.backbones.language.model import LanguageModel
from bridgelib.backbones.language.probe import fastest_runner
from bridgelib.backbones.language.template import Template, tokenize, tokenize_each
from bridgelib.backbones.pinning import Backbone
from bridgelib.core.errors import BridgeError
from tests.standins import SMOLLM, SMOLLM_INSTRUCT
from tests.tiny import BF16, FP32, tokenizer

OWN_CODE = """
from transformers import LlamaConfig, LlamaForCausalLM
class OwnConfig(LlamaConfig):
    model_type = "own"
class OwnModel(LlamaForCausalLM):
    config_class = OwnConfig
"""


@pytest.mark.parametrize("runtime", [FP32, BF16], ids=["fp32", "bf16"])
@pytest.mark.parametrize(
    ("name", "shares"),
    [(name, True) for name in ("qwen3", "gemma2", "gemma3", "granite", "gpt2", "jais2")]
    + [(name, False) for name in ("lfm2", "gemma3-window", "bloom", "mpt", "falcon-h1")],
)
def test_the_probe_keeps_a_shared_prefix_exactly_where_it_is_right(models, name, shares, runtime):
    runner = fastest_runner(models.lm(name, runtime), 30, 50)
    assert runner.shares_prefixes == shares
    assert runner.caches


def test_a_sliding_window_matters_only_past_its_length(models):
    assert fastest_runner(models.lm("gemma3-window"), 12, 30).shares_prefixes
    assert not fastest_runner(models.lm("gemma3-window"), 13, 30).shares_prefixes


def test_the_fused_path_is_dropped_for_a_llama_that_it_does_not_match(models):
    lm = models.lm()
    assert isinstance(fastest_runner(lm, 30, 50), LlamaRunner)
    lm.model.model.layers[0].mlp.act_fn = torch.nn.Tanh()
    assert not isinstance(fastest_runner(lm, 30, 50), LlamaRunner)


@pytest.mark.parametrize("runtime", [FP32, BF16], ids=["fp32", "bf16"])
def test_the_default_model_takes_the_fused_path(runtime):
    assert isinstance(fastest_runner(LanguageModel.load(SMOLLM, runtime), 30, 40), LlamaRunner)


def test_a_sequence_past_the_context_is_refused_by_name(models):
    with pytest.raises(BridgeError, match=r"97 tokens, past the context of .*gpt2.*96"):
        fastest_runner(models.lm("gpt2"), 97, 97)


def test_a_models_own_code_runs_only_when_allowed(models, tmp_path):
    folder, ran = shutil.copytree(models.lm().backbone.folder, tmp_path / "own"), tmp_path / "ran"
    (folder / "own.py").write_text(f"{OWN_CODE}\nopen({str(ran)!r}, 'w').close()")
    classes = {"AutoConfig": "own.OwnConfig", "AutoModelForCausalLM": "own.OwnModel"}
    config = json.loads((folder / "config.json").read_text()) | {"model_type": "own", "auto_map": classes}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(BridgeError, match="trust_remote_code=true"):
        LanguageModel.load(Backbone.pin(str(folder)), FP32)
    assert not ran.exists()
    assert fastest_runner(
        LanguageModel.load(Backbone.pin(str(folder)), FP32, trust_remote_code=True), 20, 30
    ).shares_prefixes
    assert ran.exists()


def test_a_real_chat_template_is_cut_around_the_image():
    words = SMOLLM_INSTRUCT.pretrained(transformers.AutoTokenizer)
    template, (question, answer) = Template.of(words, chat=True), tokenize_each(words, ["What is it?", "A dog."])
    turns = [{"role": "user", "content": "What is it?"}, {"role": "assistant", "content": "A dog."}]
    ours = [*template.opening, *question, *template.cue, *answer, template.end]
    assert ours == words.apply_chat_template(turns)["input_ids"][:-1]


def test_a_chat_turn_ends_with_the_templates_token_and_plain_text_with_the_tokenizers():
    words = tokenizer(chat=True)
    assert words.decode(Template.of(words, chat=True).end) == "<|stop|>"
    assert words.decode(Template.of(words, chat=False).end) == "<|end|>"


@pytest.mark.parametrize("text", ["a <|endoftext|> b <|im_end|>", "طفلة صغيرة تتسلق", "一只狗"])
def test_users_text_stays_text(text):
    words = SMOLLM.pretrained(transformers.AutoTokenizer)
    assert words.decode(tokenize(words, text), skip_special_tokens=True) == text
