"""Attention, in the form that is fastest for the device and the length."""

import torch
from torch import Tensor
from torch.nn import functional

_MOST_PLAIN_KEYS = 1024  # Plain attention keeps a score for every pair of tokens.


def additive_mask(visible: Tensor, dtype: torch.dtype) -> Tensor:
    """0 where `visible`, else very negative. Eager attention would add a boolean mask as 0 and 1."""
    return torch.zeros_like(visible, dtype=dtype).masked_fill_(~visible, torch.finfo(dtype).min)


def attend(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None) -> Tensor:
    """softmax(Q Kᵀ + mask) V on [batch, heads, tokens, size]. The queries come already scaled."""
    if queries.device.type != "cpu" or keys.shape[-2] > _MOST_PLAIN_KEYS:
        return functional.scaled_dot_product_attention(queries, keys, values, attn_mask=mask, scale=1.0)
    # At a few hundred tokens, two plain products are two to three times faster than the CPU's flash kernel.
    scores = queries @ keys.mT
    return (scores if mask is None else scores.add_(mask)).softmax(-1) @ values


def attend_in_groups(
    queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, scale: float | None = None
) -> Tensor:
    """Grouped-query attention, which gives [batch, tokens, heads, size]."""
    rows, heads, length, size = queries.shape
    key_heads = keys.shape[1]
    # Heads that share keys become more queries of one head, so no key is repeated.
    queries = queries.to(values.dtype).reshape(rows, key_heads, -1, size) * (scale or size**-0.5)
    mask = None if mask is None else mask.repeat(1, 1, heads // key_heads, 1)
    attended = attend(queries, keys.to(values.dtype), values, mask)
    return attended.view(rows, heads, length, -1).transpose(1, 2).contiguous()
