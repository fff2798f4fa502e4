"""Teach the connector what its tokens mean, without running the language model."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch

from bridgelib.basics.errors import require_at_least
from bridgelib.connector.lexical import Lexicon
from bridgelib.connector.paired import PairedConnector
from bridgelib.features.store import FeatureStore
from bridgelib.language.model import LanguageModel
from bridgelib.language.template import tokenize
from bridgelib.training.batches import plan_batches
from bridgelib.training.loop import Watch, optimise

logger = logging.getLogger(__name__)
_BATCH_SIZE, _WEIGHT_DECAY, _DROPOUT = 32, 0.05, 0.2


@dataclass
class AlignSettings:
    epochs: int = 6
    lr: float = 1e-3

    def __post_init__(self) -> None:
        require_at_least("align.epochs", self.epochs, 0)
        require_at_least("align.lr", self.lr, 0)


def align(
    connector: PairedConnector,
    lm: LanguageModel,
    store: FeatureStore,
    texts: Iterable[tuple[str, str, str]],
    settings: AlignSettings,
    *,
    low: bool = False,
    seed: int = 0,
    watch: Watch = Watch(),
) -> list[float]:
    """Train `connector` in place on rows of image, question and answer. Returns each step's loss."""
    connector.require_lm(lm.backbone)
    connector.require_encoder(store.spec)
    rows = list(texts)
    words: dict[str, list[int]] = defaultdict(list)
    # The leading space makes a caption's first word the token that it is everywhere else.
    for (image, _, _), ids in zip(rows, tokenize(lm.tokenizer, [f" {answer}" for _, _, answer in rows]), strict=True):
        words[image] += ids
    images, lexicon = list(words), Lexicon(list(words.values()), lm.embed)
    if len(lexicon.words) < 2:
        logger.info("Too few words recur in the captions to align the connector, so it stays as it is.")
        return []
    module, described = connector.module.to(lm.runtime.device), np.array(lexicon.described)
    plan = plan_batches(np.zeros(len(described)), _BATCH_SIZE, settings.epochs, seed)

    def backward(step: int) -> float:
        members, generator = described[plan[step]].tolist(), np.random.default_rng([seed, step])
        patches = [_thinned(store[images[member]].patches, generator).to(lm.runtime.device) for member in members]
        with lm.runtime.autocast():
            loss = lexicon.loss(module.each(patches, low=low), members)
        loss.backward()
        return loss.item()

    weights = [weight for weight in module.parameters() if weight is not module.scale]
    groups = [{"params": weights, "lr": settings.lr, "weight_decay": _WEIGHT_DECAY}]
    return optimise("align", module, groups, len(plan), backward, watch).losses


def _thinned(patches: np.ndarray, generator: np.random.Generator) -> torch.Tensor:
    """Dropout, from a generator of the step's own."""
    kept = np.frombuffer(generator.bytes(patches.size), np.uint8).reshape(patches.shape) >= 256 * _DROPOUT
    return torch.tensor(patches).float().mul_(torch.from_numpy(kept)).div_(1 - _DROPOUT)
