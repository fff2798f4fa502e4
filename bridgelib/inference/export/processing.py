"""An exported captioner's processor. This file, and those that it imports, are copied into each exported folder."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn
from transformers import BaseImageProcessor, BatchFeature, ProcessorMixin
from transformers.image_utils import load_image

from bridgelib.backbones.encoder.patches import cut_patches
from bridgelib.backbones.encoder.spec import EncoderSpec
from bridgelib.backbones.language.template import Template, tokenize
from bridgelib.captioning.connectors.kinds import empty_connector
from bridgelib.captioning.connectors.merging import kept
from bridgelib.captioning.turns import Prompter, Question
from bridgelib.core.errors import BridgeError
from bridgelib.inference.inputs import as_image

# The model's own prompt is partly learned, and has no spelling. So this writes a neutral form, which the processor
# reads back. A message's text is escaped, and therefore cannot open a turn.
CHAT_TEMPLATE = """
{%- macro escaped(text) %}{{ text | trim | replace('<', '<\\\\') }}{% endmacro %}
{%- for message in messages if message.role != 'system' %}<|{{ message.role }}|>
    {%- if message.content is string %}{{ escaped(message.content) }}
    {%- else %}{% for part in message.content if part.type == 'text' %}
        {{- '\\n' if not loop.first }}{{ escaped(part.text) }}
    {%- endfor %}{% endif %}<|end|>
{%- endfor %}
{%- if add_generation_prompt %}<|assistant|>{% endif %}"""
_TURN = re.compile(r"<\|(\w+)\|>(.*?)(<\|end\|>|\Z)", re.DOTALL)


class BridgeProcessor(ProcessorMixin):
    image_processor = BaseImageProcessor()  # Never called, but a pipeline batches pixel_values only if there is one.

    def __init__(self, tokenizer: Any, bridge: Any = None, chat_template: str | None = None, **options: Any) -> None:
        self.bridge = bridge
        super().__init__(tokenizer, chat_template=chat_template, **options)

    def __call__(
        self, images: Any = None, text: str | Sequence[str] | None = None, return_tensors: str | None = "pt", **_: Any
    ) -> BatchFeature:
        """`text` has a question or a rendered chat for each image; by default, the bundle's prompt."""
        bridge, images = self.bridge, _flat(images)
        texts = [text or ""] * len(images) if text is None or isinstance(text, str) else text
        if not images or len(images) != len(texts):
            raise BridgeError(f"There are {len(images)} images for {len(texts) or 1} texts. Give one image for each.")
        spec, connector = EncoderSpec.from_fields(bridge["encoder"]), empty_connector(**bridge["connector"])
        prompter = Prompter(self.tokenizer, Template(**bridge["template"]), bridge["prompt"])
        grids, rows = [cut_patches(_opened(image), spec) for image in images], []
        for grid, own in zip(grids, texts, strict=True):
            tokens = math.prod(connector.token_grid(grid.shape[:2], low=bridge["low"]))
            image = [bridge["image_id"]] * kept(tokens, bridge["keep"])
            rows.append(torch.tensor(prompter.template.opening + image + self._after_image(prompter, own)))

        # Every image is padded to the same length, because a pipeline can batch them only so.
        pixels = torch.zeros(len(grids), spec.max_patches, *grids[0].shape[2:])
        for row, grid in zip(pixels, grids, strict=True):
            patches = torch.tensor((grid / 255 - spec.mean) / np.array(spec.std)).flatten(0, 1)
            row[: len(patches)] = patches
        pad = nn.utils.rnn.pad_sequence
        inputs = {
            "input_ids": pad(rows, batch_first=True, padding_value=self.tokenizer.pad_token_id, padding_side="left"),
            "attention_mask": pad([torch.ones_like(row) for row in rows], batch_first=True, padding_side="left"),
            "pixel_values": pixels,
            "spatial_shapes": torch.tensor([grid.shape[:2] for grid in grids]),
        }
        return BatchFeature(inputs, tensor_type=return_tensors)

    def decode(self, ids: Any, skip_special_tokens: bool = False, **options: Any) -> Any:
        """With `skip_special_tokens`, the answer alone: the prompt ends with a learned token, and has no spelling."""
        if len(ids := ids.tolist() if hasattr(ids, "tolist") else ids) and isinstance(ids[0], list):
            return self.batch_decode(ids, skip_special_tokens, **options)
        learned = [place for place, id_ in enumerate(ids, 1) if id_ >= self.bridge["image_id"]]
        start = max(learned, default=0) if skip_special_tokens else 0
        return self.tokenizer.decode(ids[start:], skip_special_tokens=skip_special_tokens, **options)

    def batch_decode(self, rows: Any, skip_special_tokens: bool = False, **options: Any) -> list[str]:
        return [self.decode(row, skip_special_tokens, **options) for row in rows]

    def post_process_image_text_to_text(self, rows: Any, skip_special_tokens: bool = True, **options: Any) -> list[str]:
        return self.batch_decode(rows, skip_special_tokens, **options)

    def _after_image(self, prompter: Prompter, text: str) -> list[int]:
        question, answer, ended = _read_chat(text) if _TURN.match(text) else (Question(text), "", False)
        template, prompt = prompter.template, prompt_ids(prompter, question, self.bridge["image_id"])
        return (
            prompt
            + (tokenize(self.tokenizer, template.answer_lead + answer) if answer else [])
            + [template.end] * ended
        )


def prompt_ids(prompter: Prompter, question: Question, image_id: int) -> list[int]:
    return [image_id + token.slot if token.slot else token.id for token in prompter.tokens(question)]


def _read_chat(text: str) -> tuple[Question, str, bool]:
    """The last question, as much of its answer as is given, and whether that has ended."""
    turns = [(role, said.replace("<\\", "<"), bool(end)) for role, said, end in _TURN.findall(text)]
    turns += [("assistant", "", False)] * (len(turns) % 2)
    if [role for role, _, _ in turns] != ["user", "assistant"] * (len(turns) // 2):
        raise BridgeError("A chat's roles must be user and assistant in turn, starting with user.")
    *history, (question, answer) = ((asked[1], said[1]) for asked, said in zip(turns[::2], turns[1::2], strict=True))
    return Question(question, tuple(history)), answer, turns[-1][2]


def _flat(images: Any) -> list[Any]:
    """A chat template hands over a list for each chat."""
    if images is None:
        return []
    return [image for own in images for image in _flat(own)] if isinstance(images, list | tuple) else [images]


def _opened(image: Any) -> Any:
    """transformers' chats may name an image by its URL."""
    is_url = isinstance(image, str) and image.startswith(("http://", "https://", "data:"))
    return load_image(image) if is_url else as_image(image)
