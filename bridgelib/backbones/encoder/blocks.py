"""SigLIP's layers for inference: fused projections, packed weights and an fp32 residual stream."""

from typing import Any

import torch
from torch import Tensor

from bridgelib.core.attention import attend
from bridgelib.core.linear import FrozenLinear


def _linear(dtype: torch.dtype, stock: Any, *, gelu: bool = False) -> FrozenLinear:
    return FrozenLinear(stock.weight.to(dtype), stock.bias.to(dtype), gelu=gelu)


class Block:
    """Stands in for one of transformers' SigLIP encoder layers."""

    def __init__(self, layer: Any, dtype: torch.dtype) -> None:
        attention, mlp = layer.self_attn, layer.mlp
        self.heads, self.norm1, self.norm2 = attention.num_heads, layer.layer_norm1, layer.layer_norm2
        query, key, value = attention.q_proj, attention.k_proj, attention.v_proj
        self.qkv = FrozenLinear(
            torch.cat([query.weight * attention.scale, key.weight, value.weight]).to(dtype),
            torch.cat([query.bias * attention.scale, key.bias, value.bias]).to(dtype),
        )
        self.out = _linear(dtype, attention.out_proj)
        fused_gelu = mlp.config.hidden_act == "gelu_pytorch_tanh"
        self.activation = torch.nn.Identity() if fused_gelu else mlp.activation_fn
        self.up, self.down = _linear(dtype, mlp.fc1, gelu=fused_gelu), _linear(dtype, mlp.fc2)

    def add_to(self, stream: Tensor, padding: Tensor | None) -> None:
        """Update `stream` [batch, tokens, width] in place. `padding` is an additive mask, [batch, 1, 1, tokens]."""
        projected = self.qkv(self.norm1(stream)).unflatten(-1, (3, self.heads, -1))
        queries, keys, values = projected.permute(2, 0, 3, 1, 4).contiguous()
        stream += self.out(attend(queries, keys, values, padding).transpose(1, 2).flatten(2))
        stream += self.down(self.activation(self.up(self.norm2(stream))))


def mean_of_patches(tokens: Tensor, padding: Tensor | None) -> Tensor:
    """In place of a pooling head, which a vision-language model's tower lacks."""
    if padding is None:
        return tokens.mean(1)
    return (padding[:, 0].float().softmax(-1) @ tokens)[:, 0]


class PoolingHead:
    """Attention from one learned query. The query is constant, so no token needs a key or a value of its own."""

    def __init__(self, head: Any) -> None:
        attention = head.attention
        weights = attention.in_proj_weight.unflatten(0, (3, attention.num_heads, -1))  # [3, heads, size, width]
        biases = attention.in_proj_bias.unflatten(0, (3, attention.num_heads, -1))
        query = (weights[0] @ head.probe.flatten() + biases[0]) * attention.head_dim**-0.5
        # The keys' bias shifts all of a head's scores alike, and the softmax cancels it.
        self.scorer = torch.einsum("hs,hsw->hw", query, weights[1])
        self.value_weight, self.value_bias = weights[2], biases[2]
        self.out, self.norm, self.mlp = attention.out_proj, head.layernorm, head.mlp

    def __call__(self, tokens: Tensor, padding: Tensor | None) -> Tensor:
        """[batch, tokens, width] -> [batch, width]"""
        scores = (tokens @ self.scorer.T).mT
        if padding is not None:
            scores = scores + padding[:, 0]
        values = torch.einsum("bhw,hsw->bhs", scores.softmax(-1) @ tokens, self.value_weight) + self.value_bias
        pooled = self.out(values.flatten(1))
        return pooled + self.mlp(self.norm(pooled))
