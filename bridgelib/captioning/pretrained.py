"""A pretrained vision-language model as a captioner, and a captioner's weights back in that model."""

from typing import Any

import numpy as np
import torch
from torch import nn

from bridgelib.backbones.encoder.settings import FeatureSettings
from bridgelib.backbones.encoder.spec import Encoded, EncoderSpec
from bridgelib.backbones.encoder.stock import stock_pixels
from bridgelib.backbones.families import FAMILIES, IMAGE_TOKEN, Family, whole_model
from bridgelib.backbones.language import lora
from bridgelib.backbones.language.description import Description
from bridgelib.backbones.language.model import LanguageModel, text_only
from bridgelib.backbones.pinning import Backbone
from bridgelib.captioning.connectors.paired import PairedConnector
from bridgelib.captioning.connectors.projector import Projector
from bridgelib.captioning.model import CaptionModel
from bridgelib.captioning.settings import PromptSettings
from bridgelib.captioning.turns import Question
from bridgelib.core.errors import BridgeError
from bridgelib.core.runtime import Runtime

_UNTUNED_ANSWER_TOKENS = 32  # until training texts say how long an answer is
_TOLERANCE = 0.01  # of the logits' spread; features are stored in 16 bits


def planned_projector(backbone: Backbone) -> Projector:
    """Without weights."""
    from transformers import AutoConfig

    config = backbone.pretrained(AutoConfig)
    if getattr(config, "projector_hidden_act", "gelu") != "gelu" or getattr(config, "downsample_factor", 2) != 2:
        raise BridgeError(f"{backbone.id} has a projector of another kind than the published LFM2-VL models.")
    widths = config.vision_config.hidden_size, config.text_config.hidden_size
    with torch.device("meta"):
        return Projector(*widths, 1.0, **FAMILIES[backbone.model_type].projector_shape(config))


def untuned_captioner(backbone: Backbone, prompt: str) -> CaptionModel:
    """On the CPU, in fp32. It is refused unless it gives the stock model's logits."""
    family, stock, projector = (
        FAMILIES[backbone.model_type],
        whole_model(backbone, torch.float32),
        planned_projector(backbone),
    )
    projector.load_state_dict(_projector_weights(projector, stock, family) | {"scale": torch.tensor(1.0)}, assign=True)
    lm = LanguageModel(Description.load(backbone), text_only(stock), Runtime(torch.device("cpu"), "fp32"))
    connector = PairedConnector(projector, EncoderSpec.of(backbone, FeatureSettings()), backbone)
    model = CaptionModel.start(connector, lm, PromptSettings(prompt))
    model.longest_answer = _UNTUNED_ANSWER_TOKENS
    _require_same_logits(model, stock, family)
    return model


@torch.no_grad()
def as_stock_model(model: CaptionModel) -> Any:
    """The family's own model in fp32, with `model`'s projector, and its LoRA merged in."""
    backbone = model.lm.backbone
    stock, ours = whole_model(backbone, torch.float32), model.connector.state_dict()
    for name, weight in _projector_weights(model.connector, stock, FAMILIES[backbone.model_type]).items():
        weight.data = ours[name].cpu()
    lora.restore(text := text_only(stock), lora.factors(model.lm.model))
    lora.merge(text)
    return stock


def _projector_weights(projector: nn.Module, stock: Any, family: Family) -> dict[str, nn.Parameter]:
    """The stock model's, under our names."""
    parts = [name.split(".") for name in projector.state_dict() if name != "scale"]
    return {f"{layer}.{part}": stock.get_parameter(f"{family.projector[layer]}.{part}") for layer, part in parts}


@torch.no_grad()
def _require_same_logits(model: CaptionModel, stock: Any, family: Family) -> None:
    """Both sides start from the stock tower's features. Our tower is held to those whenever it is loaded."""
    spec, template, seen = model.paired.encoder, model.prompter.template, []
    rows, columns = (spec.image_size // spec.patch_size,) * 2 if spec.image_size else (4, 6)
    shape = (rows, columns, spec.patch_size, spec.patch_size, 3)
    patches = torch.from_numpy(np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32))
    pixels = stock_pixels(patches, naflex=family.naflex)
    if not family.naflex:
        pixels["pixel_values"] = pixels["pixel_values"][None]  # a list of images for each text
    image = [model.lm.tokenizer.convert_tokens_to_ids(IMAGE_TOKEN)] * (
        rows * columns // model.connector.shape["shuffle"] ** 2
    )
    ids = torch.tensor([[*template.opening, *image, *(token.id for token in model.prompter.tokens(Question()))]])

    with stock.get_submodule(family.tower).register_forward_hook(lambda *call: seen.append(call[2].last_hidden_state)):
        expected = stock(input_ids=ids, **pixels).logits[0, -1]
    features = Encoded(seen[0].half().numpy().reshape(rows, columns, -1), np.zeros(0))
    found = model.lm.model(inputs_embeds=model.prefix(features)[None]).logits[0, -1]
    if not (error := float((found - expected).std() / expected.std())) < _TOLERANCE:
        raise BridgeError(
            f"{model.lm.backbone.id} gives other logits here than in transformers, by {error:.0%} of their spread, "
            "so it cannot be the start."
        )
