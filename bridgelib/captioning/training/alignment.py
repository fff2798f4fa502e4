"""Teach the connector what its tokens mean, without running the language model."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from torch import Tensor

from bridgelib.backbones.language.model import LanguageModel
from bridgelib.backbones.language.vocabulary import Vocabulary
from bridgelib.captioning.connectors.paired import PairedConnector
from bridgelib.captioning.questions import is_short_answer
from bridgelib.captioning.settings import AlignSettings
from bridgelib.captioning.training.batches import plan_batches
from bridgelib.captioning.training.dropout import Dropout
from bridgelib.captioning.training.lexical import Lexicon
from bridgelib.captioning.training.loop import Callbacks, add_gradients, optimise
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

    The steps take the token modes in `lows` in turn.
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
        batch, dropout, low = described[plan[step]].tolist(), Dropout(_DROPOUT, [seed, step]), lows[step % len(lows)]

        def loss_of(members: list[int]) -> Tensor:
            with lm.runtime.autocast():
                tokens = connector.on_grid([dropout(store[images[one]], one) for one in members], low=low)
                return lexicon.loss(tokens, members) * len(members) / len(batch)

        return add_gradients(module, loss_of, lm.runtime.shares(batch))

    weights = [weight for weight in module.parameters() if weight is not module.scale]
    groups = [{"params": weights, "lr": settings.lr, "weight_decay": _WEIGHT_DECAY}]
    return optimise("align", module, groups, len(plan), backward, callbacks, ranks).losses
