"""Teach the connector what its tokens mean, without running the language model."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import torch

from bridgelib.backbones.language.model import LanguageModel
from bridgelib.backbones.language.vocabulary import Vocabulary
from bridgelib.captioning.connectors.paired import PairedConnector
from bridgelib.captioning.questions import is_short_answer
from bridgelib.captioning.settings import AlignSettings
from bridgelib.captioning.training.batches import plan_batches
from bridgelib.captioning.training.lexical import Lexicon
from bridgelib.captioning.training.loop import Callbacks, optimise
from bridgelib.data.corpus import TextRow
from bridgelib.data.features.store import FeatureStore

logger = logging.getLogger(__name__)
_BATCH_SIZE, _WEIGHT_DECAY, _DROPOUT = 32, 0.05, 0.2


def align(
    connector: PairedConnector,
    lm: LanguageModel,
    store: FeatureStore,
    texts: Iterable[TextRow],
    settings: AlignSettings,
    *,
    lows: Sequence[bool] = (False,),
    seed: int = 0,
    callbacks: Callbacks = Callbacks(),
) -> list[float]:
    """Train `connector` in place, and return each step's loss.

    Every step trains each token mode in `lows`.
    """
    connector.require_lm(lm.backbone)
    connector.require_encoder(store.spec)
    vocabulary, ranks = Vocabulary(lm), lm.runtime.ranks
    words: dict[str, list[int]] = defaultdict(list)
    for row in texts:
        # "What is left of the sofa?" says more about its image than "lamp" does.
        words[row.hash] += vocabulary.pieces(f"{row.question} {row.text}" if is_short_answer(row) else row.text)
    images, lexicon = list(words), Lexicon(list(words.values()), vocabulary.embed)
    if len(lexicon.words) < 2:
        logger.info("Too few words recur in the captions to align the connector, so it stays as it is.")
        return []
    module, described = connector.module.to(lm.runtime.device), np.array(lexicon.described)
    plan = plan_batches(np.zeros(len(described)), _BATCH_SIZE, settings.epochs, seed)

    def backward(step: int) -> float:
        batch = described[plan[step]].tolist()
        if not (members := ranks.share(batch)):
            return 0.0
        patches = [_thinned(store[images[one]].patches, [seed, step, one]).to(lm.runtime.device) for one in members]
        with lm.runtime.autocast():
            losses = torch.stack([lexicon.loss(module.each(patches, low=low), members) for low in lows])
        loss = losses.mean() * len(members) / len(batch)
        loss.backward()
        return loss.item()

    weights = [weight for weight in module.parameters() if weight is not module.scale]
    groups = [{"params": weights, "lr": settings.lr, "weight_decay": _WEIGHT_DECAY}]
    return optimise("align", module, groups, len(plan), backward, callbacks, ranks).losses


def _thinned(patches: np.ndarray, seed: list[int]) -> torch.Tensor:
    """Dropout, from a generator of its own: the same on any rank, and after a resume."""
    draws = np.random.default_rng(seed).bytes(patches.size)
    kept = np.frombuffer(draws, np.uint8).reshape(patches.shape) >= 256 * _DROPOUT
    return torch.tensor(patches).float().mul_(torch.from_numpy(kept)).div_(1 - _DROPOUT)
