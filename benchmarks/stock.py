"""The baseline: transformers as LLaVA and nanoVLM use it, at its best precision."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image
from torch import Tensor

from benchmarks.case import Bench
from bridgelib.captioning.connectors.base import BaseConnector
from bridgelib.core.runtime import Runtime


class StockVision:
    def __init__(self, bench: Bench) -> None:
        self.runtime, backbone = Runtime.choose(), bench.encoder.backbone
        self.processor = backbone.pretrained(transformers.SiglipImageProcessorPil)
        self.tower = backbone.frozen(transformers.SiglipVisionModel, dtype=self.runtime.dtype).to(self.runtime.device)

    def pixels(self, paths: Sequence[Path]) -> Tensor:
        return self.processor([Image.open(path).convert("RGB") for path in paths], return_tensors="pt").pixel_values

    @torch.no_grad()
    def __call__(self, paths: Sequence[Path]) -> Any:
        return self.tower(self.pixels(paths).to(self.runtime.device, self.runtime.dtype))


class StockCaptioner:
    """The tower runs at every step, each caption has a padded row of its own, and every place gets logits."""

    def __init__(self, bench: Bench, connector: BaseConnector, opening: Tensor, prompt: Tensor) -> None:
        """`opening` and `prompt` are the embeddings around the image: both sides run the same sequences."""
        self.vision = StockVision(bench)
        self.vision.tower.use_head = False  # Captions do not need the pooled embedding.
        self.runtime, self.connector, self.around = self.vision.runtime, connector, (opening, prompt)
        self.lm = bench.lm.frozen(transformers.AutoModelForCausalLM, dtype=self.runtime.dtype).to(self.runtime.device)
        self.tokenizer = bench.lm.pretrained(transformers.AutoTokenizer)
        self.tokenizer.pad_token = self.tokenizer.eos_token

    def prefixes(self, paths: Sequence[Path]) -> Tensor:
        features = self.vision(paths).last_hidden_state
        with self.runtime.autocast():
            tokens = self.connector(features)
        opening, prompt = (part.expand(len(paths), -1, -1) for part in self.around)
        return torch.cat([opening, tokens, prompt], dim=1).to(self.runtime.dtype)

    def loss(self, paths: Sequence[Path], captions: Sequence[str]) -> Tensor:
        prefixes = self.prefixes(paths)
        texts = [f" {caption}{self.tokenizer.eos_token}" for caption in captions]
        batch = self.tokenizer(texts, padding=True, return_tensors="pt").to(self.runtime.device)
        ones = batch.input_ids.new_ones(prefixes.shape[:2])
        return self.lm(
            inputs_embeds=torch.cat([prefixes, self.lm.get_input_embeddings()(batch.input_ids)], dim=1),
            attention_mask=torch.cat([ones, batch.attention_mask], dim=1),
            labels=torch.cat([-100 * ones, batch.input_ids.masked_fill(batch.attention_mask == 0, -100)], dim=1),
            use_cache=False,
        ).loss

    @torch.no_grad()
    def caption(self, paths: Sequence[Path], beams: int, max_tokens: int) -> list[str]:
        prefixes = self.prefixes(paths)
        ids = self.lm.generate(
            inputs_embeds=prefixes,
            attention_mask=torch.ones_like(prefixes[..., 0], dtype=torch.long),
            num_beams=beams,
            max_new_tokens=max_tokens,
            pad_token_id=self.tokenizer.eos_token_id,
        )
        return list(self.tokenizer.batch_decode(ids, skip_special_tokens=True))
