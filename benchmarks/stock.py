"""The baseline: transformers as LLaVA and nanoVLM use it, at its best precision."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image
from torch import Tensor

from benchmarks.case import Bench
from bridgelib.backbones.encoder.spec import is_naflex
from bridgelib.captioning.model import CaptionModel
from bridgelib.captioning.turns import Question


def with_peft(model: Any) -> list[Tensor]:
    """LoRA of rank 8 on every linear layer but the head. Returns its weights."""
    import peft  # Late, so that a timed script that does without it does not wait for it.

    peft.inject_adapter_in_model(peft.LoraConfig(r=8, lora_alpha=16, target_modules="all-linear"), model)
    weights = [weight for weight in model.eval().parameters() if weight.requires_grad]
    for weight in weights:
        weight.data = weight.data.float()
    return weights


class StockVision:
    def __init__(self, bench: Bench) -> None:
        self.runtime, backbone = bench.runtime, bench.encoder.backbone
        if naflex := is_naflex(backbone):
            patches = bench.encoder.max_patches
            self.processor = backbone.pretrained(transformers.Siglip2ImageProcessorPil, max_num_patches=patches)
        else:
            self.processor = backbone.pretrained(transformers.SiglipImageProcessorPil)
        kind = transformers.Siglip2VisionModel if naflex else transformers.SiglipVisionModel
        self.tower = backbone.frozen(kind, dtype=self.runtime.dtype).to(self.runtime.device)

    def inputs(self, paths: Sequence[Path]) -> Any:
        return self.processor([Image.open(path).convert("RGB") for path in paths], return_tensors="pt")

    @torch.no_grad()
    def __call__(self, paths: Sequence[Path]) -> Any:
        return self.tower(**self.inputs(paths).to(device=self.runtime.device, dtype=self.runtime.dtype))


class StockCaptioner:
    """The tower runs at every step, each text has a padded row of its own, and every place gets logits."""

    def __init__(self, bench: Bench, ours: CaptionModel) -> None:
        """The connector and the embeddings around the image are `ours`. No tokens are merged."""
        self.vision, self.runtime, self.ours = StockVision(bench), bench.runtime, ours
        self.vision.tower.use_head = False  # Captions do not need the pooled embedding.
        self.lm, self.tokenizer, self.template = ours.lm.model, ours.lm.tokenizer, ours.prompter.template
        self.tokenizer.pad_token = self.tokenizer.eos_token

    def prefixes(self, paths: Sequence[Path], questions: Sequence[str]) -> list[Tensor]:
        features = self.vision(paths).last_hidden_state
        with self.runtime.autocast():
            images = self.ours.connector(features)
        opening = self.ours.lm.embed(torch.tensor(self.template.opening))
        prompts = {one: self.ours.embed(self.ours.prompter.tokens(Question(one))).detach() for one in set(questions)}
        return [
            torch.cat([opening, image, prompts[question]]).to(self.runtime.dtype)
            for image, question in zip(images, questions, strict=True)
        ]

    def loss(self, paths: Sequence[Path], captions: Sequence[str]) -> Tensor:
        prefixes = torch.stack(self.prefixes(paths, [""] * len(paths)))
        texts = [f"{self.template.answer_lead}{one}{self.tokenizer.decode(self.template.end)}" for one in captions]
        batch = self.tokenizer(texts, padding=True, return_tensors="pt").to(self.runtime.device)
        ones = batch.input_ids.new_ones(prefixes.shape[:2])
        return self.lm(
            inputs_embeds=torch.cat([prefixes, self.lm.get_input_embeddings()(batch.input_ids)], dim=1),
            attention_mask=torch.cat([ones, batch.attention_mask], dim=1),
            labels=torch.cat([-100 * ones, batch.input_ids.masked_fill(batch.attention_mask == 0, -100)], dim=1),
            use_cache=False,
        ).loss

    @torch.no_grad()
    def caption(self, paths: Sequence[Path], beams: int, max_tokens: int, questions: Sequence[str] = ()) -> list[str]:
        prefixes = self.prefixes(paths, questions or [""] * len(paths))
        padded = partial(torch.nn.utils.rnn.pad_sequence, batch_first=True, padding_side="left")
        ids = self.lm.generate(
            inputs_embeds=padded(prefixes),
            attention_mask=padded([torch.ones_like(prefix[:, 0], dtype=torch.long) for prefix in prefixes]),
            num_beams=beams,
            max_new_tokens=max_tokens,
            eos_token_id=self.template.end,
            pad_token_id=self.template.end,
        )
        return list(self.tokenizer.batch_decode(ids, skip_special_tokens=True))
