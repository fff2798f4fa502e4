"""SigLIP's layers for inference: fused projections, packed weights and an fp32 residual stream."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from bridgelib.backbones.encoder.weights import Weights
from bridgelib.core.attention import attend
from bridgelib.core.int8 import Int8Linear, smoothing
from bridgelib.core.linear import FrozenLinear

type Layer = Callable[[Tensor], Tensor]
_USUAL_ACTIVATION = "gelu_pytorch_tanh"
_FIRST_BATCHES = 4  # They use the weights unpacked, so that a command on a few images never waits for packing.


def layer_norm(weights: Weights, name: str, divisors: Tensor | float = 1.0) -> Layer:
    gain, bias = (part / divisors for part in weights.pair(name))
    return partial(
        functional.layer_norm, normalized_shape=gain.shape, weight=gain, bias=bias, eps=weights.config["layer_norm_eps"]
    )


def _activation(weights: Weights) -> Layer:
    if weights.config["hidden_act"] == _USUAL_ACTIVATION:
        return partial(functional.gelu, approximate="tanh")
    from transformers.activations import ACT2FN

    return ACT2FN[weights.config["hidden_act"]]


class Block:
    """Stands in for one of transformers' SigLIP encoder layers."""

    def __init__(self, weights: Weights, dtype: torch.dtype, sample: Tensor | None = None) -> None:
        """With a `sample` of its input stream, its products are in int8, and calibrated on that."""
        self.heads = weights.config["num_attention_heads"]
        query, key, value = (weights.pair(f"self_attn.{name}_proj") for name in "qkv")
        scale = (len(query[0]) // self.heads) ** -0.5
        qkv = [torch.cat([q * scale, k, v]) for q, k, v in zip(query, key, value, strict=True)]
        fused_gelu = weights.config["hidden_act"] == _USUAL_ACTIVATION

        def product(
            weight: Tensor, bias: Tensor, *, gelu: bool = False, after_gelu: bool = False
        ) -> FrozenLinear | Int8Linear:
            if sample is None:
                return FrozenLinear(weight.to(dtype), bias.to(dtype), gelu=gelu)
            return Int8Linear(weight, bias, dtype=dtype, gelu=gelu, after_gelu=after_gelu, packs_after=_FIRST_BATCHES)

        def normed(norm: str, weight: Tensor, bias: Tensor, *, gelu: bool = False) -> tuple[Layer, Layer]:
            if sample is None:
                return layer_norm(weights, norm), product(weight, bias, gelu=gelu)
            divisors = smoothing(layer_norm(weights, norm)(sample).abs().flatten(0, -2).amax(0), weight)
            return layer_norm(weights, norm, divisors), product(weight * divisors, bias, gelu=gelu)

        self.norm1, self.qkv = normed("layer_norm1", *qkv)
        self.out = product(*weights.pair("self_attn.out_proj"))
        self.norm2, self.up = normed("layer_norm2", *weights.pair("mlp.fc1"), gelu=fused_gelu)
        self.activation: Layer = torch.nn.Identity() if fused_gelu else _activation(weights)
        self.down = product(*weights.pair("mlp.fc2"), after_gelu=fused_gelu)

    def add_to(self, stream: Tensor, padding: Tensor | None) -> None:
        """Update `stream` [batch, tokens, width] in place. `padding` is an additive mask, [batch, 1, 1, tokens]."""
        projected = self.qkv(self.norm1(stream)).unflatten(-1, (3, self.heads, -1))
        queries, keys, values = projected.permute(2, 0, 3, 1, 4).contiguous()
        self.out.add_to(stream, attend(queries, keys, values, padding).transpose(1, 2).flatten(2))
        self.down.add_to(stream, self.activation(self.up(self.norm2(stream))))


def mean_of_patches(tokens: Tensor, padding: Tensor | None) -> Tensor:
    """In place of a pooling head, which a vision-language model's tower lacks."""
    if padding is None:
        return tokens.mean(1)
    return (padding[:, 0].float().softmax(-1) @ tokens)[:, 0]


class PoolingHead:
    """Attention from one learned query. The query is constant, so no token needs a key or a value of its own."""

    def __init__(self, head: Weights) -> None:
        heads = head.config["num_attention_heads"]
        weights = head["attention.in_proj_weight"].unflatten(0, (3, heads, -1))  # [3, heads, size, width]
        biases = head["attention.in_proj_bias"].unflatten(0, (3, heads, -1))
        query = (weights[0] @ head["probe"].flatten() + biases[0]) * weights.shape[2] ** -0.5
        # The keys' bias shifts all of a head's scores alike, and the softmax cancels it.
        self.scorer = torch.einsum("hs,hsw->hw", query, weights[1])
        self.value_weight, self.value_bias = weights[2], biases[2]
        self.out, self.up, self.down = (head.pair(name) for name in ("attention.out_proj", "mlp.fc1", "mlp.fc2"))
        self.norm, self.activation = layer_norm(head, "layernorm"), _activation(head)

    def __call__(self, tokens: Tensor, padding: Tensor | None) -> Tensor:
        """[batch, tokens, width] -> [batch, width]"""
        scores = (tokens @ self.scorer.T).mT
        if padding is not None:
            scores = scores + padding[:, 0]
        values = torch.einsum("bhw,hsw->bhs", scores.softmax(-1) @ tokens, self.value_weight) + self.value_bias
        pooled = functional.linear(values.flatten(1), *self.out)
        return pooled + functional.linear(self.activation(functional.linear(self.norm(pooled), *self.up)), *self.down)
