"""Keep one of an image's tokens from deciding a whole step.

The frozen model never saw soft tokens, and its loss is very steep around some. Which ones depends on rounding.
"""

from functools import partial
from math import nan

from torch import Tensor


def with_clipped_gradients(tokens: Tensor, most: float) -> Tensor:
    """No row of the gradient of `tokens` [tokens, width] will be longer than `most` times the median row."""
    if tokens.requires_grad:
        tokens.register_hook(partial(_clipped, most))
    return tokens


def _clipped(most: float, gradient: Tensor) -> Tensor:
    lengths = gradient.norm(dim=-1, keepdim=True)
    limit = most * lengths.where(lengths > 0, nan).nanmedian()  # Outside a sliding window, a token gets none.
    return gradient * (limit / lengths).where(lengths > limit, 1.0)
