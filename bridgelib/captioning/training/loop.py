"""The one optimisation loop, for alignment and for training through the language model."""

import logging
import math
import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from bridgelib.captioning.training.state import TrainingState, curve_names
from bridgelib.core.distributed import ALONE, Ranks
from bridgelib.core.errors import BridgeError
from bridgelib.core.formats import DamagedFile
from bridgelib.core.progress import progress
from bridgelib.core.workers import side_by_side

logger = logging.getLogger(__name__)
_WARM_UP_SHARE, _MAX_GRADIENT_NORM = 0.1, 1.0


@dataclass(frozen=True)
class Callbacks:
    """What happens beside the steps. None of it changes the result."""

    log: Callable[[str, float, int], None] = lambda name, value, step: None
    checkpoint: Path | None = None
    seconds_between_checkpoints: float = 30.0


def rate_factor(step: int, steps: int) -> float:
    """A linear rise, then a cosine fall. One full step would all but erase PORTAL's small weights."""
    warm_up = math.ceil(_WARM_UP_SHARE * steps)
    if step < warm_up:
        return (step + 1) / (warm_up + 1)
    return (1 + math.cos(math.pi * (step - warm_up) / (steps - warm_up))) / 2


def optimise(
    name: str,
    module: nn.Module,
    groups: list[dict[str, Any]],
    steps: int,
    backward: Callable[[int], float],
    callbacks: Callbacks,
    ranks: Ranks = ALONE,
    validate: Callable[[], float] | None = None,
    validate_after: Collection[int] = (),
) -> TrainingState:
    """Run AdamW on parameter `groups`, and leave `module` at its best validation loss.

    `backward(step)` adds this rank's part of a step's gradients and returns its part of the loss. Their sums must
    depend on nothing but the step and the weights, so that a run can resume, with any number of ranks.
    """
    state = TrainingState(module, torch.optim.AdamW(groups, fused=True))
    peaks = [group["lr"] for group in state.optimizer.param_groups]
    weights = [weight for group in groups for weight in group["params"] if weight.requires_grad]
    train_curve, val_curve = curve_names(name)

    def validate_if_due() -> None:
        if validate and len(state.losses) in validate_after:
            state.record_validation(validate())
            callbacks.log(val_curve, state.validations[-1][1], len(state.losses))

    if callbacks.checkpoint:
        _resume(state, callbacks.checkpoint, steps, ranks)
    if len(set(ranks.all_gather(done := len(state.losses)))) > 1:
        raise BridgeError(f"The processes read different states of {callbacks.checkpoint}. Run this again, alone.")
    if not done:
        validate_if_due()
    saved = time.monotonic()

    for step in progress(name.capitalize(), "step", range(done, steps), total=steps, done=done):
        for group, peak in zip(state.optimizer.param_groups, peaks, strict=True):
            group["lr"] = peak * rate_factor(step, steps)
        loss = _of_all_ranks(backward(step), weights, ranks)
        norm = float(nn.utils.clip_grad_norm_(weights, _MAX_GRADIENT_NORM))
        if not math.isfinite(loss + norm):
            raise _divergence(name, step, loss, norm, callbacks.checkpoint)
        state.optimizer.step()
        state.optimizer.zero_grad()
        state.losses.append(loss)
        callbacks.log(train_curve, loss, step + 1)
        validate_if_due()
        due = ranks.is_main and time.monotonic() - saved >= callbacks.seconds_between_checkpoints
        if callbacks.checkpoint and due and all(weight.isfinite().all() for weight in weights):
            state.save(callbacks.checkpoint)
            saved = time.monotonic()
    if state.best:
        module.load_state_dict(state.best)
    return state


def add_gradients[Part](module: nn.Module, loss_of: Callable[[Part], Tensor], parts: Iterable[Part]) -> float:
    """Of the sum of the parts' losses, which is returned. They are added in order, whichever is ready first."""
    weights, total = [weight for weight in module.parameters() if weight.requires_grad], 0.0

    def of_part(part: Part) -> tuple[float, tuple[Tensor, ...]]:
        gradients = torch.autograd.grad(loss := loss_of(part), weights, allow_unused=True)
        return loss.item(), gradients  # Reading the loss waits for a GPU, so it comes last.

    for loss, gradients in side_by_side(of_part, parts, weights[0].device):
        total += loss
        for weight, gradient in zip(weights, gradients, strict=True):
            if gradient is not None:
                weight.grad = gradient.contiguous() if weight.grad is None else weight.grad.add_(gradient)
    return total


def _resume(state: TrainingState, checkpoint: Path, steps: int, ranks: Ranks) -> None:
    """A damaged checkpoint costs the steps that it held, and no more."""
    damaged = False
    if checkpoint.exists():
        try:
            state.restore(checkpoint)
            logger.info("Resuming at step %d of %d.", len(state.losses), steps)
        except DamagedFile:
            damaged = True
    if all(ranks.all_gather(damaged)) and ranks.is_main:
        aside = checkpoint.replace(checkpoint.with_suffix(".damaged"))
        logger.warning("The checkpoint is damaged, so it is set aside as %s, and training starts again.", aside.name)


def _of_all_ranks(loss: float, weights: list[nn.Parameter], ranks: Ranks) -> float:
    """Add up the ranks' gradients and losses, in one message."""
    if ranks.world_size == 1:
        return loss
    own = [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in weights]
    ranks.all_reduce(sums := torch.cat([*(gradient.flatten() for gradient in own), own[0].new_tensor([loss])]))
    for weight, gradient in zip(weights, sums[:-1].split([weight.numel() for weight in weights]), strict=True):
        weight.grad = gradient.view_as(weight)
    return float(sums[-1])


def _divergence(name: str, step: int, loss: float, norm: float, checkpoint: Path | None) -> BridgeError:
    kept = f" The last good checkpoint is {checkpoint}." if checkpoint and checkpoint.exists() else ""
    return BridgeError(
        f"At step {step + 1} the loss is {loss:.3g} and the gradient's norm {norm:.3g}. "
        f"Lower {name}.lr, or set runtime.precision=fp32.{kept}"
    )
