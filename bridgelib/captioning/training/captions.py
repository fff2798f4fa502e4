"""Train the connector and the prompt through the frozen language model."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from statistics import fmean
from typing import Any

from torch import nn

from bridgelib.backbones.language.int8_twin import int8_pays
from bridgelib.captioning.dataset import CaptionSet
from bridgelib.captioning.settings import TrainSettings
from bridgelib.captioning.training.batches import plan_batches, plan_modes
from bridgelib.captioning.training.dropout import Dropout
from bridgelib.captioning.training.loop import Callbacks, add_gradients, optimise
from bridgelib.captioning.training.state import TrainingState
from bridgelib.core.memory import if_out_of_memory


def train_captioner(
    train: CaptionSet,
    val: CaptionSet | None,
    settings: TrainSettings,
    *,
    low: bool = False,
    seed: int = 0,
    callbacks: Callbacks = Callbacks(),
    name: str = "train",
    lm_weights: Sequence[nn.Parameter] = (),
    lm_lr: float = 0.0,
    keeps_start: bool = False,
) -> TrainingState:
    """Train `train.model` in place. `low` is its main mode; a share `mixed_modes` of the steps takes the other.

    With `keeps_start`, the model as it comes competes with the epochs for the best val loss.
    """
    model, ranks = train.model, train.model.lm.runtime.ranks
    model.lm.recomputes = settings.activation_checkpointing
    model.connector.requires_grad_(settings.lr > 0 or not lm_weights)
    answers = (turn.answer for example in train.examples for turn in example.turns)
    model.longest_answer = max(model.longest_answer, *map(len, answers))
    model.knows_captions = model.knows_captions or train.has_captions
    plan = plan_batches(train.lengths, settings.batch_size, settings.epochs, seed)
    lows = plan_modes(len(plan), low, settings.mixed_modes if model.connector.has_low_mode else 0, seed)

    # LoRA could learn to raise the tokens that a shortlist leaves out.
    shortlist = None if lm_weights else train.shortlist()
    options = {"shortlist": shortlist, "clip": settings.token_clip}
    module = nn.ModuleList([model, nn.ParameterList(lm_weights)])

    def backward(step: int) -> float:
        dropout = Dropout(settings.dropout, [seed, 1, step])
        return step_gradients(module, train, plan[step].tolist(), low=lows[step], dropout=dropout, **options)

    weights = list(model.connector.parameters())
    groups = [
        {"params": [w for w in weights if w.ndim > 1], "lr": settings.lr, "weight_decay": settings.weight_decay},
        {"params": [w for w in weights if w.ndim <= 1], "lr": settings.lr, "weight_decay": 0.0},
        {"params": list(lm_weights), "lr": lm_lr, "weight_decay": 0.0},
        {"params": [model.offsets], "lr": settings.prompt_lr, "weight_decay": 0.0},
    ]
    epoch = len(plan) // settings.epochs
    validate = (lambda: val.mean_loss(low=low)) if val else None
    work = settings.epochs * int(train.lengths.sum()) * model.lm.weight_count
    faster = train.in_int8(settings.batch_size, work) if int8_pays(model.lm.runtime, work) else nullcontext()
    epoch_ends = range(0, len(plan) + 1, epoch)
    with memory_advice(settings, train), faster:
        state = optimise(
            name, module, groups, len(plan), backward, callbacks, ranks, validate, epoch_ends[0 if keeps_start else 1 :]
        )
    if not state.kept_start:
        model.guide = train.guide(min(loss for _, loss in state.validations) if val else fmean(state.losses[-epoch:]))
    return state


def step_gradients(module: nn.Module, train: CaptionSet, members: list[int], **options: Any) -> float:
    """Add this rank's part of a step's. Returns its part of the mean loss. `options` are for `training_loss`."""
    tokens, shares = train.answer_tokens(members), train.model.lm.runtime.shares(train.longest_first(members))
    parts = (part for share in shares for part in train.passes(share))
    return add_gradients(module, lambda part: train.training_loss(part, **options) / tokens, parts)


def memory_advice(settings: TrainSettings, train: CaptionSet) -> AbstractContextManager[None]:
    other = "connector.tokens=low" if settings.activation_checkpointing else "train.activation_checkpointing=true"
    return if_out_of_memory(f"Lower train.max_tokens, which is {train.max_tokens}, or set {other}.")
