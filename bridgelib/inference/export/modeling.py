"""A captioner as a transformers model. This file, and those that it imports, are copied into each exported folder."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForCausalLM,
    GenerationMixin,
    PreTrainedConfig,
    PreTrainedModel,
)

from bridgelib.backbones.encoder.stock import stock_output
from bridgelib.captioning.connectors.kinds import connector_class
from bridgelib.captioning.connectors.merging import merged
from bridgelib.captioning.search import curb_repetition

_NO_LOSS = -100  # transformers' label for a token that is not scored


class BridgeConfig(PreTrainedConfig):
    model_type = "bridgelib"
    sub_configs: ClassVar = {"vision_config": AutoConfig, "text_config": AutoConfig}

    def __init__(self, vision_config: Any = None, text_config: Any = None, bridge: Any = None, **options: Any) -> None:
        self.vision_config, self.text_config = (
            AutoConfig.for_model(**part) if isinstance(part, dict) else part for part in (vision_config, text_config)
        )
        self.bridge = bridge
        super().__init__(**options)


class BridgeModel(PreTrainedModel, GenerationMixin):
    """The id `image_id` stands for a token of the image, and `image_id + n` for the learned prompt's nth."""

    config_class = BridgeConfig
    input_modalities = ("image", "text")
    _supports_sdpa = True

    def __init__(self, config: BridgeConfig) -> None:
        super().__init__(config)
        connector = config.bridge["connector"]
        self.vision_tower = AutoModel.from_config(config.vision_config)
        self.language_model = AutoModelForCausalLM.from_config(config.text_config)
        self.connector = connector_class(connector["kind"])(target_norm=1.0, **connector["shape"])
        self.prompt = nn.Embedding(config.bridge["prompt_length"], self.get_input_embeddings().weight.shape[1])
        self.post_init()

    def get_input_embeddings(self) -> Any:
        return self.language_model.get_input_embeddings()

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor,
        pixel_values: Tensor,
        spatial_shapes: Tensor,
        labels: Tensor | None = None,
        **options: Any,
    ) -> Any:
        """`labels` may be `input_ids` itself: padding, the image and the learned prompt are never scored."""
        if labels is not None:
            unscored = (labels >= self.config.bridge["image_id"]) | (attention_mask.cumsum(1) * attention_mask < 2)
            options["labels"] = labels.masked_fill(unscored, _NO_LOSS)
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
        """The prompt and then the answer, as in other models. Any of `generate`'s options replaces the bundle's."""
        self.language_model.generation_config = self.generation_config
        options.setdefault("logits_processor", [lambda history, scores: curb_repetition(scores, history)])
        embeds = self._embed(input_ids, pixel_values, spatial_shapes)
        output = self.language_model.generate(inputs_embeds=embeds, attention_mask=attention_mask, **options)
        answers = output if isinstance(output, Tensor) else output.sequences
        sequences = torch.cat([input_ids.repeat_interleave(len(answers) // len(input_ids), 0), answers], 1)
        if isinstance(output, Tensor):
            return sequences
        output.sequences = sequences
        return output

    def _embed(self, input_ids: Tensor, pixel_values: Tensor, spatial_shapes: Tensor) -> Tensor:
        slots = input_ids - self.config.bridge["image_id"]
        embeds = self.get_input_embeddings()(input_ids * (slots < 0)) * self.config.bridge["input_scale"]
        embeds[slots > 0] = self.prompt(slots[slots > 0] - 1)
        embeds[slots == 0] = self._image_tokens(pixel_values, spatial_shapes).to(embeds.dtype)
        return embeds

    def _image_tokens(self, pixel_values: Tensor, spatial_shapes: Tensor) -> Tensor:
        """Those of all the images, one after another."""
        bridge, features = self.config.bridge, []
        for patches, (rows, columns) in zip(pixel_values, spatial_shapes.tolist(), strict=True):
            output = stock_output(self.vision_tower, patches[: rows * columns].unflatten(0, (rows, columns)))
            chosen = output.last_hidden_state if bridge["layer"] is None else output.hidden_states[bridge["layer"]]
            features.append(chosen.half().view(rows, columns, -1))  # as the connector saw them in training
        return torch.cat(merged(self.connector.each(features, low=bridge["low"]), bridge["keep"]))
