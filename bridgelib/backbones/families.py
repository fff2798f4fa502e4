"""The pretrained vision-language models that a captioner can start from.

Each has our own shape: a SigLIP tower, a pixel shuffle, a projector and a language model. An entry says where they are.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from bridgelib.backbones.pinning import Backbone
from bridgelib.core.errors import BridgeError

IMAGE_TOKEN = "<image>"


@dataclass(frozen=True)
class Family:
    tower: str  # its name in the stock model
    naflex: bool
    projector: Mapping[str, str]  # the stock model's name for each layer of our Projector
    projector_shape: Callable[[Any], dict[str, Any]]  # from the stock config
    markers: tuple[str, str]  # what its processor writes before and after an image
    one_view: Mapping[str, Any]  # the settings with which its processor shows an image as we do


_IDEFICS3 = Family(
    tower="model.vision_model",
    naflex=False,
    projector={"last": "model.connector.modality_projection.proj"},
    projector_shape=lambda config: {"shuffle": config.scale_factor},
    markers=("<fake_token_around_image><global-img>", "<fake_token_around_image>"),
    one_view={"do_image_splitting": False, "do_resize": False},
)
_LFM2_VL = Family(
    tower="model.vision_tower",
    naflex=True,
    projector={
        "norm": "model.multi_modal_projector.layer_norm",
        "first": "model.multi_modal_projector.linear_1",
        "last": "model.multi_modal_projector.linear_2",
    },
    projector_shape=lambda config: {
        "shuffle": config.downsample_factor,
        "hidden": config.projector_hidden_size,
        "norm": config.projector_use_layernorm,
        "bias": config.projector_bias,
    },
    markers=("<|image_start|>", "<|image_end|>"),
    one_view={"do_image_splitting": False},
)
FAMILIES = {"idefics3": _IDEFICS3, "smolvlm": _IDEFICS3, "lfm2_vl": _LFM2_VL}  # by model type


def family_of(backbone: Backbone) -> Family | None:
    return FAMILIES.get(backbone.model_type)


def require_family(name: str, model_type: str) -> Family:
    if model_type not in FAMILIES:
        raise BridgeError(
            f"init is {name}, a {model_type} model. A pretrained start must be a vision-language model of the type "
            f"{' or '.join(FAMILIES)}. To teach a language model to see, name it in lm, with init=portal."
        )
    return FAMILIES[model_type]


def whole_model(backbone: Backbone, dtype: Any) -> Any:
    from transformers import AutoModelForImageTextToText

    return backbone.frozen(AutoModelForImageTextToText, dtype=dtype)
