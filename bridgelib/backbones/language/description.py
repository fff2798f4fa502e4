"""What can be known of a language model without loading its weights."""

from dataclasses import dataclass
from typing import Any

from bridgelib.backbones.families import family_of
from bridgelib.backbones.language.stored_tokenizer import StoredTokenizer
from bridgelib.backbones.pinning import Backbone
from bridgelib.core.errors import BridgeError

_GENERATION, _PROCESSOR_TEMPLATE = "generation_config.json", "chat_template.json"


@dataclass(frozen=True)
class Description:
    backbone: Backbone
    tokenizer: Any
    context: int | None
    width: int  # of its embeddings
    markers: tuple[str, str] | None  # what a vision-language model has around an image
    stops: list[int]  # the tokens on which its own generation ends

    @classmethod
    def load(cls, backbone: Backbone, *, trust_remote_code: bool = False) -> Description:
        from transformers import AutoConfig, AutoTokenizer

        if not trust_remote_code:
            require_no_own_code(backbone)
        config = backbone.pretrained(AutoConfig, trust_remote_code=trust_remote_code).get_text_config()
        context = getattr(config, "max_position_embeddings", None) or getattr(config, "max_seq_len", None)
        width = getattr(config, "word_embed_proj_dim", config.hidden_size)  # OPT projects its embeddings.
        tokenizer = backbone.pretrained(AutoTokenizer, trust_remote_code=trust_remote_code)
        family = family_of(backbone)
        if family and (backbone.folder / _PROCESSOR_TEMPLATE).exists():
            tokenizer.chat_template = backbone.json_file(_PROCESSOR_TEMPLATE)["chat_template"]
        return cls(backbone, tokenizer, context, width, family.markers if family else None, _stops(backbone))

    @classmethod
    def of_llama(cls, backbone: Backbone, tokenizer: StoredTokenizer) -> Description:
        """As `load`, without transformers."""
        config = backbone.json_file("config.json")
        return cls(
            backbone, tokenizer, config["max_position_embeddings"], config["hidden_size"], None, _stops(backbone)
        )

    def require_context(self, length: int, what: str = "A sequence") -> None:
        if self.context and length > self.context:
            raise BridgeError(
                f"{what} takes {length} tokens, past the context of {self.backbone.id}, which is {self.context}. "
                "Shorten the text, or use fewer image tokens (connector.shuffle, features.max_patches)."
            )


def require_no_own_code(backbone: Backbone) -> None:
    from transformers import CONFIG_MAPPING

    fields = backbone.json_file("config.json")
    if "auto_map" in fields and fields.get("model_type") not in CONFIG_MAPPING:
        raise BridgeError(
            f"{backbone.id} runs its own code. Read it; to allow it, set trust_remote_code=true in the pipeline's "
            "settings, or pass the option of that name (--trust-remote-code) when you load or log a bundle."
        )


def _stops(backbone: Backbone) -> list[int]:
    ids = backbone.json_file(_GENERATION if (backbone.folder / _GENERATION).exists() else "config.json").get(
        "eos_token_id"
    )
    return [ids] if isinstance(ids, int) else list(ids or ())
