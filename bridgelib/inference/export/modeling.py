"""A captioner as a transformers model. This file, and those that it imports, are copied into each exported folder."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForCausalLM,
    BatchFeature,
    GenerationConfig,
    PreTrainedConfig,
    PreTrainedModel,
    ProcessorMixin,
)

from bridgelib.backbones.encoder.patches import cut_patches
from bridgelib.backbones.encoder.spec import EncoderSpec
from bridgelib.backbones.encoder.stock import stock_output
from bridgelib.backbones.language.template import Template
from bridgelib.captioning.connectors.kinds import connector_class, empty_connector
from bridgelib.captioning.search import curb_repetition
from bridgelib.captioning.turns import Prompter, Question

# Ids below zero have no row in the language model's table: -1 is an image token, and -1 - n the learned prompt's nth.
IMAGE = -1


class BridgeConfig(PreTrainedConfig):
    model_type = "bridgelib"
    sub_configs: ClassVar = {"vision_config": AutoConfig, "text_config": AutoConfig}

    def __init__(self, vision_config: Any = None, text_config: Any = None, bridge: Any = None, **options: Any) -> None:
        self.vision_config, self.text_config = (
            AutoConfig.for_model(**part) if isinstance(part, dict) else part for part in (vision_config, text_config)
        )
        self.bridge = bridge
        super().__init__(**options)


class BridgeModel(PreTrainedModel):
    config_class = BridgeConfig
    _supports_sdpa = True

    def __init__(self, config: BridgeConfig) -> None:
        super().__init__(config)
        connector = config.bridge["connector"]
        self.vision_tower = AutoModel.from_config(config.vision_config)
        self.language_model = AutoModelForCausalLM.from_config(config.text_config)
        self.connector = connector_class(connector["kind"])(target_norm=1.0, **connector["shape"])
        self.prompt = nn.Embedding(
            config.bridge["prompt_length"], self.language_model.get_input_embeddings().weight.shape[1]
        )
        self.post_init()

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor, pixel_values: Tensor, spatial_shapes: Tensor, **options: Any
    ) -> Any:
        return self.language_model(
            inputs_embeds=self._embed(input_ids, pixel_values, spatial_shapes),
            attention_mask=attention_mask,
            position_ids=(attention_mask.cumsum(1) - 1).clamp(min=0),
            **options,
        )

    @torch.no_grad()
    def generate(
        self, input_ids: Tensor, attention_mask: Tensor, pixel_values: Tensor, spatial_shapes: Tensor, **options: Any
    ) -> Any:
        """The new tokens alone. Any of `generate`'s options replaces the bundle's."""
        self.language_model.generation_config = GenerationConfig(**self.config.bridge["generation"])
        options.setdefault("logits_processor", [lambda history, scores: curb_repetition(scores, history)])
        embeds = self._embed(input_ids, pixel_values, spatial_shapes)
        return self.language_model.generate(inputs_embeds=embeds, attention_mask=attention_mask, **options)

    def _embed(self, input_ids: Tensor, pixel_values: Tensor, spatial_shapes: Tensor) -> Tensor:
        bridge = self.config.bridge
        embeds = self.language_model.get_input_embeddings()(input_ids.clamp(min=0)) * bridge["input_scale"]
        embeds[input_ids < IMAGE] = self.prompt(IMAGE - 1 - input_ids[input_ids < IMAGE])
        features = []
        for patches, (rows, columns) in zip(pixel_values, spatial_shapes.tolist(), strict=True):
            output = stock_output(self.vision_tower, patches[: rows * columns].unflatten(0, (rows, columns)))
            chosen = output.last_hidden_state if bridge["layer"] is None else output.hidden_states[bridge["layer"]]
            features.append(chosen.half().view(rows, columns, -1))  # as the connector saw them in training
        embeds[input_ids == IMAGE] = torch.cat(self.connector.each(features, low=bridge["low"])).to(embeds.dtype)
        return embeds


class BridgeProcessor(ProcessorMixin):
    def __init__(self, tokenizer: Any, bridge: Any = None, **options: Any) -> None:
        self.bridge = bridge
        super().__init__(tokenizer, **options)

    def __call__(
        self, images: Any, text: str | Sequence[str] | None = None, return_tensors: str = "pt"
    ) -> BatchFeature:
        """`images` are paths or PIL images. `text` asks a question of each, in place of the bundle's prompt."""
        bridge, images = self.bridge, images if isinstance(images, list | tuple) else [images]
        spec = EncoderSpec.from_fields(bridge["encoder"])
        prompter = Prompter(self.tokenizer, Template(**bridge["template"]), bridge["prompt"])
        questions = [text or ""] * len(images) if text is None or isinstance(text, str) else text
        grids, opening = [cut_patches(image, spec) for image in images], prompter.template.opening

        rows, connector = [], empty_connector(**bridge["connector"])
        for grid, question in zip(grids, questions, strict=True):
            count = math.prod(connector.token_grid(grid.shape[:2], low=bridge["low"]))
            prompt = [IMAGE - token.slot if token.slot else token.id for token in prompter.tokens(Question(question))]
            rows.append(torch.tensor(opening + [IMAGE] * count + prompt))
        pixels = [torch.tensor((grid / 255 - spec.mean) / np.array(spec.std)).float().flatten(0, 1) for grid in grids]
        pad = nn.utils.rnn.pad_sequence
        inputs = {
            "input_ids": pad(rows, batch_first=True, padding_side="left"),
            "attention_mask": pad([torch.ones_like(row) for row in rows], batch_first=True, padding_side="left"),
            "pixel_values": pad(pixels, batch_first=True),
            "spatial_shapes": torch.tensor([grid.shape[:2] for grid in grids]),
        }
        return BatchFeature(inputs, tensor_type=return_tensors)
