"""Choose among a search's captions by how well SigLIP's text tower matches each to the image."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bridgelib.backbones.encoder.text import TextEncoder
from bridgelib.backbones.families import family_of
from bridgelib.backbones.pinning import Backbone
from bridgelib.core.errors import BridgeError
from bridgelib.core.runtime import Runtime

BEAMS = 8  # It needs this many to choose from, whatever the bundle's own search keeps.
_MATCH_WEIGHT = 64.0


class Candidate(NamedTuple):
    text: str
    merit: float  # as the search counts it


def require_text_tower(encoder: Backbone) -> None:
    if family_of(encoder):
        raise BridgeError(f"Re-ranking needs SigLIP's text tower, which {encoder.id} lacks. Turn decode.rerank off.")


class Reranker:
    def __init__(self, encoder: Backbone, runtime: Runtime) -> None:
        require_text_tower(encoder)
        self._text = TextEncoder(encoder, runtime)

    def best(self, image: np.ndarray, candidates: Sequence[Candidate]) -> str:
        """`image` is its pooled embedding."""
        texts = self._text.encode([one.text for one in candidates])
        match = texts @ image / np.linalg.norm(texts, axis=1) / np.linalg.norm(image)
        return candidates[int(np.argmax([one.merit for one in candidates] + _MATCH_WEIGHT * match))].text
