"""The one optimisation loop, for alignment and for training through the language model."""

import logging
import math
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from bridgelib.basics.errors import BridgeError
from bridgelib.basics.progress import progress
from bridgelib.training.state import TrainingState

logger = logging.getLogger(__name__)
_WARM_UP_SHARE, _MAX_GRADIENT_NORM = 0.1, 1.0


@dataclass(frozen=True)
class Watch:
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
    watch: Watch,
    validate: Callable[[], float] | None = None,
    validate_after: Collection[int] = (),
) -> TrainingState:
    """Run AdamW on parameter `groups`, and leave `module` at its best validation loss.

    `backward(step)` adds a step's gradients and returns its loss. It must depend on nothing but the step and the
    weights, so that a resumed run ends with the bytes of an unbroken one.
    """
    state = TrainingState(module, torch.optim.AdamW(groups, fused=True))
    peaks = [group["lr"] for group in state.optimizer.param_groups]
    if watch.checkpoint and watch.checkpoint.exists():
        state.restore(watch.checkpoint)
        logger.info("Resuming at step %d of %d.", len(state.losses), steps)
    saved = time.monotonic()

    for step in progress(
        name.capitalize(), "step", range(len(state.losses), steps), total=steps, done=len(state.losses)
    ):
        for group, peak in zip(state.optimizer.param_groups, peaks, strict=True):
            group["lr"] = peak * rate_factor(step, steps)
        loss = backward(step)
        norm = float(nn.utils.clip_grad_norm_(module.parameters(), _MAX_GRADIENT_NORM))
        if not math.isfinite(loss + norm):
            kept = (
                f" The last good checkpoint is {watch.checkpoint}."
                if watch.checkpoint and watch.checkpoint.exists()
                else ""
            )
            raise BridgeError(
                f"At step {step + 1} the loss is {loss:.3g} and the gradient's norm {norm:.3g}. "
                f"Lower {name}.lr, or set runtime.precision=fp32.{kept}"
            )
        state.optimizer.step()
        state.optimizer.zero_grad()
        state.losses.append(loss)
        watch.log(f"{name}_loss", loss, step + 1)
        if validate and step + 1 in validate_after:
            state.record_validation(validate())
            watch.log("val_loss", state.validations[-1][1], step + 1)
        due = time.monotonic() - saved >= watch.seconds_between_checkpoints
        if watch.checkpoint and due and all(weight.isfinite().all() for weight in module.parameters()):
            state.save(watch.checkpoint)
            saved = time.monotonic()
    if state.best:
        module.load_state_dict(state.best)
    return state
