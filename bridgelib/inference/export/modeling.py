"""A captioner as a transformers model. This file, and those that it imports, are copied into each exported folder."""

import copy
from itertools import takewhile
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
from bridgelib.captioning.guide import Advice, Guide
from bridgelib.captioning.search import Found, curb_repetition

_NO_LOSS = -100  # transformers' label for a token that is not scored
type Seen = tuple[Tensor, Tensor]  # an image's patch features, and its pooled embedding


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
        for name, shape in config.bridge["guide"].items():
            self.register_buffer(f"guide_{name}", torch.zeros(shape, dtype=torch.long if name == "terms" else None))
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
            inputs_embeds=self._embed(input_ids, self._see(pixel_values, spatial_shapes)),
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
        images = self._see(pixel_values, spatial_shapes)
        embeds, advice = self._embed(input_ids, images), self._advice(input_ids, images)
        hints = advice.hints if advice else None

        def adjusted(history: Tensor, scores: Tensor) -> Tensor:
            scores = curb_repetition(scores, history)
            return hints.add_to(scores, history) if hints else scores

        options = {"inputs_embeds": embeds, "attention_mask": attention_mask, "logits_processor": [adjusted]} | options
        output = self._best_beams(advice, options) if advice else self.language_model.generate(**options)
        answers = output if isinstance(output, Tensor) else output.sequences
        sequences = torch.cat([input_ids.repeat_interleave(len(answers) // len(input_ids), 0), answers], 1)
        if isinstance(output, Tensor):
            return sequences
        output.sequences = sequences
        return output

    def _best_beams(self, advice: Advice, options: dict[str, Any]) -> Any:
        """The guide chooses among the beams, unless the caller wants more than one answer's tokens."""
        config = copy.deepcopy(options.get("generation_config") or self.generation_config)
        config.update(**options)
        beams = config.num_beams or 1
        if beams == 1 or (config.num_return_sequences or 1) > 1 or config.return_dict_in_generate:
            return self.language_model.generate(**options)
        everything = {"num_return_sequences": beams, "return_dict_in_generate": True, "output_scores": True}
        output, end = self.language_model.generate(**options | everything), self.generation_config.eos_token_id
        beams_of_images = zip(output.sequences.split(beams), output.sequences_scores.split(beams), strict=True)
        best = []
        for image, (rows, merits) in enumerate(beams_of_images):
            tokens = [list(takewhile(lambda token: token != end, row)) for row in rows.tolist()]
            found = list(map(Found, merits.tolist(), tokens, strict=True))
            best.append(rows[tokens.index(advice.ranked(image, found)[0].tokens)])
        return torch.stack(best)

    def _embed(self, input_ids: Tensor, images: list[Seen]) -> Tensor:
        slots = input_ids - self.config.bridge["image_id"]
        embeds = self.get_input_embeddings()(input_ids * (slots < 0)) * self.config.bridge["input_scale"]
        embeds[slots > 0] = self.prompt(slots[slots > 0] - 1)
        tokens = self.connector.each([patches for patches, _ in images], low=self.config.bridge["low"])
        embeds[slots == 0] = torch.cat(merged(tokens, self.config.bridge["keep"])).to(embeds.dtype)
        return embeds

    def _advice(self, input_ids: Tensor, images: list[Seen]) -> Advice | None:
        """It is for the rows that ask for a caption: those in which the bundle's own prompt follows the image."""
        bridge = self.config.bridge
        if not bridge["guide"]:
            return None
        ending = [bridge["image_id"], *bridge["caption_prompt"]]
        captions = torch.tensor([row[-len(ending) :] == ending for row in input_ids.tolist()], device=self.device)
        guide = Guide(**{name: self.get_buffer(f"guide_{name}") for name in bridge["guide"]})
        return guide.advice(torch.cat([pooled for _, pooled in images]), bridge["guidance"] * captions)

    def _see(self, pixel_values: Tensor, spatial_shapes: Tensor) -> list[Seen]:
        layer, images = self.config.bridge["layer"], []
        for patches, (rows, columns) in zip(pixel_values, spatial_shapes.tolist(), strict=True):
            output = stock_output(self.vision_tower, patches[: rows * columns].unflatten(0, (rows, columns)))
            chosen = output.last_hidden_state if layer is None else output.hidden_states[layer]
            # In 16 bits, as the connector saw them in training.
            images.append((chosen.half().view(rows, columns, -1), output.pooler_output))
        return images
