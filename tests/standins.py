"""Real weights in the shapes of checkpoints that are not at hand. `python -m tests.standins FOLDER` writes them."""

import json
import shutil
import sys
from functools import partial
from pathlib import Path

import tokenizers
import torch
import transformers

from bridgelib.backbones.pinning import Backbone
from tests.jais import modeling_k2_horizon as k2

SIGLIP = Backbone("google/siglip2-base-patch16-224", "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2")
SMOLLM = Backbone("HuggingFaceTB/SmolLM2-135M", "93efa2f097d58c2a74874c7e644dbc9b0cee75a2")
SMOLLM_INSTRUCT = Backbone("HuggingFaceTB/SmolLM2-135M-Instruct", "12fd25f77366fa6b3b4b768ec3050bf629380bac")
SMOLVLM = Backbone("HuggingFaceTB/SmolVLM-256M-Instruct", "d039ab0d4b9311b617e8ffec1d06c8464364aeb3")


def write_naflex(folder):
    """The 224-pixel checkpoint's weights in the NaFlex architecture."""
    fixed = SIGLIP.frozen(transformers.SiglipModel)
    weights, patches = fixed.state_dict(), "vision_model.embeddings.patch_embedding.weight"
    weights[patches] = weights[patches].permute(0, 2, 3, 1).flatten(1)
    config = transformers.Siglip2Config(text_config={"vocab_size": 256000}, vision_config={"num_patches": 196})
    with torch.device("meta"):
        model = transformers.Siglip2Model(config)
    model.load_state_dict(weights, assign=True)
    for part in (model, transformers.Siglip2ImageProcessorPil(), SIGLIP.pretrained(transformers.AutoTokenizer)):
        part.save_pretrained(folder)


def save_jais(model, words, folder):
    """As the hub holds Jais 3: with its own code, and a chat template that wants thoughts."""
    words.add_tokens(["<ifm|think>", "</ifm|think>"])
    words.chat_template = (Path(k2.__file__).parent / "chat_template.jinja").read_text()
    model.generation_config.eos_token_id = [words.eos_token_id, words.convert_tokens_to_ids("<|ifm|im_end|>")]
    for part in (model, words):
        part.save_pretrained(folder)
    module = Path(shutil.copy(k2.__file__, folder)).stem
    classes = {"AutoConfig": f"{module}.K2HorizonConfig", "AutoModelForCausalLM": f"{module}.K2HorizonForCausalLM"}
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"auto_map": classes}))


def _jais_words():
    """SmolLM2's, with four of its control tokens renamed."""
    text = (SMOLLM.folder / "tokenizer.json").read_text()
    renamed = {"<|im_start|>": "<|ifm|im_start|>", "<|im_end|>": "<|ifm|im_end|>"}
    for old, new in (renamed | {"<repo_name>": "<ifm|think>", "<reponame>": "</ifm|think>"}).items():
        text = text.replace(old, new)
    ends = dict.fromkeys(("bos_token", "eos_token"), "<|endoftext|>")
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer.from_str(text), **ends)


def _smollm_shape():
    config = SMOLLM.json_file("config.json")
    names = ("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
    return {name: config[name] for name in (*names, "num_key_value_heads", "rms_norm_eps")} | {"head_dim": 64}


def _with_weights_of(backbone, model):
    """Parts that SmolLM2 lacks, such as Qwen3's norms of queries, stay as they start."""
    model.load_state_dict(backbone.frozen(transformers.LlamaForCausalLM).state_dict(), strict=False)
    return model.bfloat16()


def write_jais(folder):
    """SmolLM2-135M-Instruct's weights in Jais 3's code."""
    model = k2.K2HorizonForCausalLM(k2.K2HorizonConfig(**_smollm_shape()))
    save_jais(_with_weights_of(SMOLLM_INSTRUCT, model), _jais_words(), folder)


def write_large_jais(folder):
    """Random weights in Jais-3-0.9B's shape: 28 layers of 1536."""
    save_jais(k2.K2HorizonForCausalLM._from_config(k2.K2HorizonConfig(), dtype=torch.bfloat16), _jais_words(), folder)


def write_smollm_as(kind, folder, **options):
    rope = {} if kind == "gemma3_text" else {"rope_parameters": {"rope_type": "default", "rope_theta": 100000.0}}
    ends = {"bos_token_id": 0, "eos_token_id": 0, "pad_token_id": None, "tie_word_embeddings": True}
    config = transformers.AutoConfig.for_model(kind, **_smollm_shape(), **rope, **ends, **options)
    model = _with_weights_of(SMOLLM, transformers.AutoModelForCausalLM.from_config(config))
    for part in (model, SMOLLM.pretrained(transformers.AutoTokenizer)):
        part.save_pretrained(folder)


WRITERS = {
    "naflex": write_naflex,
    "jais": write_jais,
    "large-jais": write_large_jais,
    "qwen2": partial(write_smollm_as, "qwen2"),
    "qwen3": partial(write_smollm_as, "qwen3"),
    "gemma3": partial(write_smollm_as, "gemma3_text", query_pre_attn_scalar=64),
    "granite": partial(write_smollm_as, "granite", attention_multiplier=64**-0.5),
}

if __name__ == "__main__":
    for name in sys.argv[2:] or WRITERS:
        torch.manual_seed(0)
        WRITERS[name](Path(sys.argv[1], name))
