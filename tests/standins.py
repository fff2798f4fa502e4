"""Real weights in the shapes of checkpoints that are not at hand. `python -m tests.standins FOLDER` writes both."""

import sys
from pathlib import Path

import torch
import transformers

from bridgelib.backbones.pinning import Backbone

SIGLIP = Backbone("google/siglip2-base-patch16-224", "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2")
SMOLLM = Backbone("HuggingFaceTB/SmolLM2-135M", "93efa2f097d58c2a74874c7e644dbc9b0cee75a2")
SMOLLM_INSTRUCT = Backbone("HuggingFaceTB/SmolLM2-135M-Instruct", "12fd25f77366fa6b3b4b768ec3050bf629380bac")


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


def write_wide_llama(folder):
    """Two random layers of Jais-3-0.9B's width, with SmolLM2's tokenizer."""
    torch.manual_seed(0)
    shape = {"hidden_size": 1536, "intermediate_size": 2048, "num_hidden_layers": 2, "num_attention_heads": 12}
    config = transformers.LlamaConfig(vocab_size=49152, tie_word_embeddings=True, initializer_range=0.023, **shape)
    for part in (transformers.LlamaForCausalLM(config), SMOLLM.pretrained(transformers.AutoTokenizer)):
        part.save_pretrained(folder)


if __name__ == "__main__":
    write_naflex(Path(sys.argv[1], "naflex"))
    write_wide_llama(Path(sys.argv[1], "wide-llama"))
