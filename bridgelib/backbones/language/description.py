"""What can be known of a language model without loading its weights."""

from dataclasses import dataclass
from typing import Any

from bridgelib.backbones.pinning import Backbone
from bridgelib.core.errors import BridgeError


@dataclass(frozen=True)
class Description:
    backbone: Backbone
    tokenizer: Any
    context: int | None
    width: int  # of its embeddings

    @classmethod
    def load(cls, backbone: Backbone, *, trust_remote_code: bool = False) -> "Description":
        from transformers import CONFIG_MAPPING, AutoConfig, AutoTokenizer

        fields = backbone.json_file("config.json")
        if "auto_map" in fields and fields.get("model_type") not in CONFIG_MAPPING and not trust_remote_code:
            raise BridgeError(
                f"{backbone.id} runs its own code. Read it; to allow it, set trust_remote_code=true in the "
                "pipeline's settings, or pass the option of that name when you load a bundle."
            )
        config = backbone.pretrained(AutoConfig, trust_remote_code=trust_remote_code).get_text_config()
        context = getattr(config, "max_position_embeddings", None) or getattr(config, "max_seq_len", None)
        width = getattr(config, "word_embed_proj_dim", config.hidden_size)  # OPT projects its embeddings.
        return cls(backbone, backbone.pretrained(AutoTokenizer, trust_remote_code=trust_remote_code), context, width)

    def require_context(self, length: int, what: str = "A sequence") -> None:
        if self.context and length > self.context:
            raise BridgeError(
                f"{what} takes {length} tokens, past the context of {self.backbone.id}, which is {self.context}. "
                "Shorten the text, or use fewer image tokens (connector.shuffle, features.max_patches)."
            )
