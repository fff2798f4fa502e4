"""Cross-entropy over a large vocabulary."""

from typing import Any

import torch
from torch import Tensor

_VALUES_AT_ONCE = {"cpu": 1 << 20}  # On a CPU, what its cache holds.


def token_losses(logits: Tensor, targets: Tensor) -> Tensor:
    """Nats for each row of `logits` [tokens, vocabulary], in fp32, without an fp32 copy of all of them."""
    return _TokenLosses.apply(logits, targets)


class _TokenLosses(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, logits: Tensor, targets: Tensor) -> Tensor:
        losses = logits.new_empty(len(logits), dtype=torch.float32)
        gradient = torch.empty_like(logits) if context.needs_input_grad[0] else None
        step = max(1, _VALUES_AT_ONCE.get(logits.device.type, 1 << 26) // logits.shape[1])
        buffers = losses.new_empty(2, min(step, len(logits)), logits.shape[1])
        for start in range(0, len(logits), step):
            part = slice(start, start + step)
            scores, probabilities = buffers[:, : len(logits) - start]
            torch.softmax(scores.copy_(logits[part]), -1, out=probabilities)
            right = torch.arange(len(scores), device=scores.device), targets[part]
            # Measured from the likeliest token, whose probability cannot underflow.
            losses[part] = scores.amax(-1) - probabilities.amax(-1).log() - scores[right]
            if gradient is not None:
                probabilities[right] -= 1
                gradient[part] = probabilities
        context.gradient = gradient
        return losses

    @staticmethod
    def backward(context: Any, weights: Tensor) -> tuple[Tensor, None]:
        gradient, context.gradient = context.gradient, None
        return gradient.mul_(weights[:, None].to(gradient.dtype)), None
