"""A training pass through the language model as one CUDA graph: the loss, and its gradients."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from bridgelib.backbones.language.budget import tokens_at_once
from bridgelib.backbones.language.model import LanguageModel
from bridgelib.backbones.language.runner import Runner
from bridgelib.backbones.language.shortlist import Shortlist
from bridgelib.backbones.language.tree import Rows
from bridgelib.captioning.loss import token_losses
from bridgelib.core.replay import Replay

_PLACES, _TARGETS = 32, 128  # A graph serves one shape, so a pass is padded to multiples of these.
# A pass that fills the card gains nothing from a graph, which takes memory of its own.
_SHARE_OF_THE_BUDGET = 0.25


class LossGraphs:
    def __init__(self, lm: LanguageModel, weights: Sequence[Tensor]) -> None:
        """`weights` are those of the language model that are trained."""
        usable = lm.runtime.device.type == "cuda" and not lm.recomputes
        self._most_tokens, self._weights = usable * _SHARE_OF_THE_BUDGET * tokens_at_once(lm), weights
        self._replay = cache(lambda scorer, short: Replay(partial(_loss_and_gradients, scorer, short, weights)))

    def serve(self, scorer: Runner, rows: Rows) -> bool:
        """Only a model that takes a mask and positions can be padded past its context."""
        return scorer.shortcuts.shares_prefixes and rows.embeds.shape[:2].numel() <= self._most_tokens

    def loss(self, scorer: Runner, rows: Rows, shortlist: Shortlist | None, targets: Tensor) -> Tensor:
        """Summed over the targets."""
        rows = rows.padded(-rows.embeds.shape[1] % _PLACES)
        spare = -len(targets) % _TARGETS
        columns = functional.pad(torch.stack([rows.wanted, targets, torch.ones_like(targets)]), (0, spare))
        return _Replayed.apply(self._replay(scorer, shortlist), rows.visible, columns, rows.embeds, *self._weights)


@torch.enable_grad()
def _loss_and_gradients(
    scorer: Runner,
    shortlist: Shortlist | None,
    weights: Sequence[Tensor],
    visible: Tensor,
    columns: Tensor,
    embeds: Tensor,
) -> tuple[Tensor, Tensor]:
    """The gradients are those of `embeds` and `weights`, in one vector."""
    (wanted, targets, counts), embeds = columns, embeds.detach().requires_grad_()
    loss = (counts * token_losses(scorer.logits(Rows(embeds, visible, wanted), None, shortlist), targets)).sum()
    gradients = torch.autograd.grad(loss, [embeds, *weights], materialize_grads=True)
    return loss.detach(), torch.cat([gradient.flatten() for gradient in gradients])


class _Replayed(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, replay: Replay, visible: Tensor, columns: Tensor, *inputs: Tensor) -> Tensor:
        loss, context.gradients = (output.clone() for output in replay(visible, columns, inputs[0].detach()))
        context.shapes = [one.shape for one in inputs]
        return loss

    @staticmethod
    def backward(context: Any, factor: Tensor) -> tuple[Tensor | None, ...]:
        gradients = (context.gradients * factor).split([shape.numel() for shape in context.shapes])
        return None, None, None, *map(Tensor.view, gradients, context.shapes, strict=True)
