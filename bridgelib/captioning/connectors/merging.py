"""Fewer tokens for the language model to read. Many of an image's say the same thing, such as "grass"."""

from collections.abc import Sequence
from itertools import groupby

import torch
from torch import Tensor
from torch.nn import functional

_LEAST_TOKENS = 12


def kept(tokens: int, share: float) -> int:
    """How many are left of an image's `tokens`."""
    return min(tokens, max(round(tokens * share), _LEAST_TOKENS))


def merged(images: Sequence[Tensor], share: float) -> list[Tensor]:
    """Each image's tokens [tokens, width], in groups of like ones. A group becomes its mean, at its members' length."""
    return [one for _, alike in groupby(images, len) for one in _merged(torch.stack(list(alike)), share)]


def _merged(tokens: Tensor, share: float) -> Tensor:
    if (count := kept(tokens.shape[1], share)) == tokens.shape[1]:
        return tokens
    shares = functional.normalize(_groups(tokens.detach(), count), p=1, dim=-1)
    return functional.normalize(shares @ tokens, dim=-1) * (shares @ tokens.norm(dim=-1, keepdim=True))


def _groups(tokens: Tensor, count: int) -> Tensor:
    """[images, count, tokens], 1 for a member. The groups are in the order of their leaders' places in the image.

    Each next leader is the token that most raises the sum, over all tokens, of the cosine to the nearest leader.
    """
    units, images = functional.normalize(tokens, dim=-1), torch.arange(len(tokens), device=tokens.device)
    cosines = units @ units.mT
    nearest, leads = torch.full_like(cosines[:, 0], -1), torch.zeros_like(cosines[:, 0], dtype=torch.bool)
    for _ in range(count):
        leader = cosines.maximum(nearest[:, None]).sum(-1).masked_fill(leads, -torch.inf).argmax(-1)
        nearest, leads[images, leader] = nearest.maximum(cosines[images, leader]), True
    # A leader belongs to its own group, even if another token is just like it.
    to_leaders = (cosines + torch.diag_embed(leads))[leads].unflatten(0, (-1, count))
    return functional.one_hot(to_leaders.argmax(1), count).mT.to(tokens.dtype)
