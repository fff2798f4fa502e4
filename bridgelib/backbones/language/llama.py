"""Llama's layers for a CPU: fused projections, packed weights, and no gradients but the input's and LoRA's."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from bridgelib.backbones.language.lora import change_of
from bridgelib.backbones.language.model import LanguageModel
from bridgelib.backbones.language.tree import Rows
from bridgelib.core.attention import additive_mask, attend
from bridgelib.core.linear import FrozenLinear

KeysAndValues = list[Tensor]  # empty, or two of [rows, key heads, places, head size]


def is_plain_llama(model: Any) -> bool:
    config = model.config
    return (
        type(model).__module__ == "transformers.models.llama.modeling_llama"
        and config.hidden_act == "silu"
        and not (config.attention_bias or config.mlp_bias)
        # These two change their frequencies with the length of the batch.
        and config.rope_parameters["rope_type"] not in ("dynamic", "longrope")
    )


class LlamaRunner:
    shares_prefixes = True

    def __init__(self, lm: LanguageModel) -> None:
        model, config, body = lm.model, lm.model.config, lm.model.model
        self._run_layer = lm.run_layer
        self._dtype, self._epsilon, self._rotary = model.dtype, config.rms_norm_eps, body.rotary_emb
        self._group = config.num_attention_heads // config.num_key_value_heads
        self.layers = [_Layer(layer, config) for layer in body.layers]
        self._head = _Projection([model.lm_head], body.norm)

    def logits(self, rows: Rows, cache: list[KeysAndValues] | None = None) -> Tensor:
        stream = rows.embeds.float()
        cos, sin = (part.chunk(2, -1)[0][:, None] for part in self._rotary(stream, rows.positions))
        rotation = torch.complex(cos, sin)
        mask = additive_mask(rows.visible[:, None], self._dtype).repeat(1, 1, self._group, 1)

        def through(depth: int, stream: Tensor) -> Tensor:
            layer = self.layers[depth]
            attended = layer.attend(self._normalised(stream), rotation, mask, cache[depth] if cache else [])
            if layer is self.layers[-1]:  # Nothing reads the other places after this.
                stream, attended = stream.flatten(0, 1)[rows.wanted], attended.flatten(0, 1)[rows.wanted]
            stream = stream + layer.out(attended)
            return stream + layer.feed_forward(self._normalised(stream))

        for depth in range(len(self.layers)):
            stream = self._run_layer(through, depth, stream)
        return self._head(self._normalised(stream))

    def start(self, prefixes: Tensor) -> "_TreeDecoding":
        return _TreeDecoding(self, prefixes)

    def _normalised(self, stream: Tensor) -> Tensor:
        return _RootMeanSquare.apply(stream, self._epsilon, self._dtype)


class _Layer:
    def __init__(self, stock: Any, config: Any) -> None:
        attention, mlp = stock.self_attn, stock.mlp
        self._heads, self._key_heads = config.num_attention_heads, config.num_key_value_heads
        self._size = attention.head_dim

        def for_rope(rows: list[Tensor]) -> list[Tensor]:
            """Put each head's rotating pairs side by side, so that RoPE is one complex product."""
            queries, keys = (
                part.unflatten(0, (-1, 2, self._size // 2)).transpose(1, 2).flatten(0, 2) for part in rows[:2]
            )
            return [queries * attention.scaling, keys, rows[2]]

        self._qkv = _Projection([attention.q_proj, attention.k_proj, attention.v_proj], stock.input_layernorm, for_rope)
        self._gate_up = _Projection([mlp.gate_proj, mlp.up_proj], stock.post_attention_layernorm)
        self.out, self._down = _Projection([attention.o_proj]), _Projection([mlp.down_proj])

    def attend(self, inputs: Tensor, rotation: Tensor, mask: Tensor, cache: KeysAndValues) -> Tensor:
        rows, length, _ = inputs.shape
        projected = self._qkv(inputs).unflatten(-1, (-1, self._size)).transpose(1, 2)
        turning, values = projected.split([self._heads + self._key_heads, self._key_heads], dim=1)
        pairs = torch.view_as_complex(turning.float().unflatten(-1, (-1, 2)))
        turned = torch.view_as_real(pairs * rotation).flatten(-2).to(inputs.dtype)
        queries, keys = turned.split([self._heads, self._key_heads], dim=1)
        if cache:
            keys, values = torch.cat([cache[0], keys], dim=2), torch.cat([cache[1], values], dim=2)
        cache[:] = keys, values
        # Heads that share keys become more queries of one head, so no key is repeated.
        attended = attend(queries.reshape(rows, self._key_heads, -1, self._size), keys, values, mask)
        return attended.view(rows, self._heads, length, self._size).transpose(1, 2).flatten(2)

    def feed_forward(self, inputs: Tensor) -> Tensor:
        gate, up = self._gate_up(inputs).chunk(2, dim=-1)
        return self._down(functional.silu(gate) * up)


class _Projection:
    """Linear layers that read one input, as one product. The gain of the norm before them moves into it."""

    def __init__(
        self, layers: list[Any], norm: Any = None, arranged: Callable[[list[Tensor]], list[Tensor]] = list
    ) -> None:
        """`arranged` may reorder and scale each layer's output rows."""
        self._layers, self._gain, self._arranged = layers, norm.weight if norm else 1, arranged
        self._frozen = FrozenLinear(torch.cat(arranged([layer.weight for layer in layers])) * self._gain)
        self._has_lora = change_of(layers[0]) is not None

    def __call__(self, inputs: Tensor) -> Tensor:
        outputs = self._frozen(inputs)
        if not self._has_lora:
            return outputs
        lefts, rights = zip(*filter(None, map(change_of, self._layers)), strict=True)
        left, right = torch.block_diag(*self._arranged(list(lefts))), torch.cat(rights) * self._gain
        narrow = functional.linear(inputs.to(outputs.dtype), right.to(outputs.dtype))
        return torch.addmm(outputs.flatten(0, -2), narrow.flatten(0, -2), left.to(outputs.dtype).T).view_as(outputs)


class _RootMeanSquare(torch.autograd.Function):
    """RMSNorm without its gain, in half the passes over memory that autograd makes."""

    @staticmethod
    def forward(context: Any, stream: Tensor, epsilon: float, dtype: torch.dtype) -> Tensor:
        scale = (torch.linalg.vector_norm(stream, dim=-1, keepdim=True).square() / stream.shape[-1] + epsilon).rsqrt()
        normalised = stream * scale
        context.save_for_backward(normalised, scale)
        return normalised.to(dtype)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        normalised, scale = context.saved_tensors
        gradient = gradient.to(torch.float32, copy=True)
        along = (gradient * normalised).mean(-1, keepdim=True)
        return gradient.addcmul_(normalised, along, value=-1).mul_(scale), None, None


class _TreeDecoding:
    """An image's beams share one cache. A beam is the set of places that it sees, so nothing is reordered."""

    def __init__(self, runner: LlamaRunner, prefixes: Tensor) -> None:
        count, length, _ = prefixes.shape
        self._runner = runner
        self._cache: list[KeysAndValues] = [[] for _ in runner.layers]
        causal = torch.ones(length, length, dtype=torch.bool).tril().expand(count, -1, -1)
        self._seen = causal[:, -1:]  # [prefixes, beams, places]
        self.logits = runner.logits(Rows(prefixes, causal, torch.arange(1, count + 1) * length - 1), self._cache)

    def advance(self, parents: Tensor, embeds: Tensor) -> None:
        count, beams = parents.shape
        if count < len(self._seen):
            still_open = parents[:, 0] // self._seen.shape[1]
            self._cache = [[part[still_open] for part in layer] for layer in self._cache]
        itself = torch.eye(beams, dtype=torch.bool).expand(count, -1, -1)
        self._seen = torch.cat([self._seen.flatten(0, 1)[parents], itself], dim=-1)
        self.logits = self._runner.logits(Rows(embeds, self._seen, torch.arange(count * beams)), self._cache)
