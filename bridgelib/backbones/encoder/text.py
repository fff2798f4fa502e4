"""SigLIP2's text tower."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional

from bridgelib.backbones.encoder.blocks import Block, layer_norm
from bridgelib.backbones.encoder.weights import Weights
from bridgelib.backbones.pinning import Backbone
from bridgelib.core.progress import progress
from bridgelib.core.runtime import Runtime

_BATCH_SIZE = 24


class TextEncoder:
    def __init__(self, backbone: Backbone, runtime: Runtime) -> None:
        from transformers import AutoTokenizer

        weights = Weights.of(backbone, "text", runtime.device)
        self._tokenizer = backbone.pretrained(AutoTokenizer, trust_remote_code=False)
        self._words = weights.as_stored("embeddings.token_embedding.weight")  # most of the tower, and little used
        self._positions = weights["embeddings.position_embedding.weight"]
        self._blocks = [Block(layer, runtime.dtype) for layer in weights.layers()]
        self._norm, self._head = layer_norm(weights, "final_layer_norm"), weights.pair("head")

    @torch.inference_mode()
    def encode(self, texts: Sequence[str]) -> np.ndarray:
        """[texts, width]. The tower was trained on lower case, padded to its full length, with no mask."""
        ids = self._tokenizer(
            [text.lower() for text in texts],
            padding="max_length",
            padding_side="right",
            max_length=len(self._positions),
            truncation=True,
            split_special_tokens=True,
            return_tensors="pt",
        ).input_ids
        embeddings = []
        for batch in progress("Encoding texts", "batch", ids.split(_BATCH_SIZE)):
            stream = self._words[batch].to(self._positions) + self._positions
            for block in self._blocks:
                block.add_to(stream, None)
            embeddings.append(functional.linear(self._norm(stream[:, -1]), *self._head))
        return torch.cat(embeddings).cpu().numpy()
