"""SigLIP2's text tower."""

from collections.abc import Sequence

import numpy as np
import torch

from bridgelib.backbones.encoder.blocks import Block
from bridgelib.backbones.encoder.spec import is_naflex
from bridgelib.backbones.pinning import Backbone
from bridgelib.core.progress import progress
from bridgelib.core.runtime import Runtime

_BATCH_SIZE = 24


class TextEncoder:
    def __init__(self, backbone: Backbone, runtime: Runtime) -> None:
        import transformers

        kind = transformers.Siglip2TextModel if is_naflex(backbone) else transformers.SiglipTextModel
        stock = backbone.frozen(kind, dtype=torch.float32).to(runtime.device)
        self._tokenizer = backbone.pretrained(transformers.AutoTokenizer, trust_remote_code=False)
        self._length: int = stock.config.max_position_embeddings
        self._embed, self._norm, self._head = stock.embeddings, stock.final_layer_norm, stock.head
        self._blocks = [Block(layer, runtime.dtype) for layer in stock.encoder.layers]
        self._device = runtime.device

    @torch.inference_mode()
    def encode(self, texts: Sequence[str]) -> np.ndarray:
        """[texts, width]. The tower was trained on lower case, padded to its full length, with no mask."""
        ids = self._tokenizer(
            [text.lower() for text in texts],
            padding="max_length",
            padding_side="right",
            max_length=self._length,
            truncation=True,
            split_special_tokens=True,
            return_tensors="pt",
        ).input_ids
        embeddings = []
        for batch in progress("Encoding class names", "batch", ids.split(_BATCH_SIZE)):
            stream = self._embed(batch.to(self._device))
            for block in self._blocks:
                block.add_to(stream, None)
            embeddings.append(self._head(self._norm(stream[:, -1])))
        return torch.cat(embeddings).cpu().numpy()
