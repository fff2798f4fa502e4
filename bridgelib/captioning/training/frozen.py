"""The first stage: train the prompt, and then the connector with it, while the language model stays frozen."""

import torch
from torch.nn import functional

from bridgelib.captioning.dataset import CaptionSet
from bridgelib.captioning.model import CaptionModel
from bridgelib.captioning.settings import PROMPT_IMAGES, PROMPT_STEPS, TrainSettings
from bridgelib.captioning.training.batches import plan_batches
from bridgelib.captioning.training.captions import memory_advice, train_captioner
from bridgelib.captioning.training.loop import Callbacks, add_gradients, optimise
from bridgelib.captioning.training.state import TrainingState
from bridgelib.captioning.turns import Question
from bridgelib.data.corpus import Corpus
from bridgelib.data.features.store import FeatureStore

_PROMPT_RATE = 0.3  # of an embedding's typical value
_PROMPT_BETAS = (0.8, 0.95)  # Adam must forget the first gradients within these few steps.


def train_frozen(
    model: CaptionModel,
    corpus: Corpus,
    store: FeatureStore,
    settings: TrainSettings,
    *,
    low: bool = False,
    seed: int = 0,
    callbacks: Callbacks = Callbacks(),
) -> TrainingState:
    """A model that was trained before stays as it came, unless an epoch lowers its val loss."""
    train, val = CaptionSet.train_and_val(model, store, corpus, settings.max_tokens)
    trained_before = model.knows_captions is not None or model.paired.is_pretrained
    model.lm.recomputes = settings.activation_checkpointing
    if model.offsets.requires_grad and settings.prompt_lr and not trained_before:
        with memory_advice(settings, train):
            teach_prompt(train, low=low, seed=seed)
    return train_captioner(train, val, settings, low=low, seed=seed, callbacks=callbacks, keeps_start=trained_before)


def teach_prompt(train: CaptionSet, *, low: bool, seed: int) -> None:
    """A few steps on the prompt alone, so that the model writes in the captions' style before the connector moves.

    Until it does, the connector's gradients are huge and erratic. They undo alignment, and magnify rounding.
    """
    model = train.model
    plan = plan_batches(train.lengths, PROMPT_IMAGES, -(-PROMPT_STEPS * PROMPT_IMAGES // len(train)), seed + 1)
    with torch.no_grad():
        rate = _PROMPT_RATE * float(model.embed(model.prompter.tokens(Question())).square().mean().sqrt())
    groups = [{"params": [model.offsets], "lr": rate, "weight_decay": 0.0, "betas": _PROMPT_BETAS}]

    def backward(step: int) -> float:
        # One rank does all of these few steps, so that their rounding does not depend on the number of ranks.
        members = plan[step].tolist() if model.lm.runtime.ranks.is_main else []
        tokens = train.answer_tokens(members)
        return add_gradients(model, lambda member: train.training_loss([member], low=low) / tokens, members)

    model.connector.requires_grad_(False)
    # Each image pulls on each token alike. Otherwise the steepest would decide, and that depends on rounding.
    with model.offsets.register_hook(functional.normalize):
        optimise("prompt", model, groups, PROMPT_STEPS, backward, Callbacks(), model.lm.runtime.ranks)
    model.connector.requires_grad_(True)
