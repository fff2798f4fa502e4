"""A head over part of the vocabulary, for training. Captions use few of a model's tokens, and its head is large."""

from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from bridgelib.core.linear import FrozenLinear

_RIVALS = 4096


class Shortlist:
    """The tokens that the texts use, and the rivals that the model likes most, which it must learn to leave out."""

    def __init__(self, head: Any, used: Tensor, liking: Tensor) -> None:
        """`liking` is the model's probability for each token, summed over a sample of places."""
        ranked = liking.index_fill(0, used, torch.inf).argsort(descending=True, stable=True)
        self.ids = ids = ranked[: len(used) + _RIVALS].sort().values
        self.head = FrozenLinear(head.weight[ids], None if head.bias is None else head.bias[ids])

    @staticmethod
    def pays(head: Any, used: Tensor) -> bool:
        return 2 * (len(used) + _RIVALS) <= len(head.weight)

    def columns(self, tokens: Tensor) -> Tensor:
        """Where these, which must be on the list, stand among its logits."""
        return torch.searchsorted(self.ids, tokens)


SHORTLIST: ContextVar[Shortlist | None] = ContextVar("shortlist", default=None)  # that of the current pass
