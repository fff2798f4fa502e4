"""The plain Llama, such as SmolLM2, which starts quickly: it needs no model code from transformers, and no probe.

It has the stock model's parts and names, so that it takes LoRA and becomes a twin as any model does. A test holds
that twin to the stock model's.
"""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from bridgelib.backbones.pinning import Backbone
from bridgelib.backbones.stored import stored_weights
from bridgelib.core.attention import attend_in_groups

_PRODUCTS = {"self_attn": ("q", "k", "v", "o"), "mlp": ("gate", "up", "down")}
_NORMS = ("input_layernorm", "post_attention_layernorm")


def is_plain_llama(backbone: Backbone) -> bool:
    config = backbone.json_file("config.json")
    extras = ("attention_bias", "mlp_bias", "rope_scaling", "quantization_config", "auto_map")
    kinds = (config.get("model_type"), config.get("hidden_act"), _rope(config).get("rope_type", "default"))
    needed = {"num_key_value_heads", "rms_norm_eps", "max_position_embeddings"} <= config.keys()
    plain = kinds == ("llama", "silu", "default") and not any(map(config.get, extras))
    return plain and needed and "rope_theta" in _rope(config) and _has_usual_weights(backbone, config)


def _has_usual_weights(backbone: Backbone, config: dict[str, Any]) -> bool:
    """transformers knows what to do about any that are missing, or go by other names."""
    parts = [*(f"{block}.{one}_proj" for block, own in _PRODUCTS.items() for one in own), *_NORMS]
    names = [f"model.layers.{depth}.{part}" for depth in range(config["num_hidden_layers"]) for part in parts]
    names += ["model.embed_tokens", "model.norm", *(() if config.get("tie_word_embeddings") else ["lm_head"])]
    return {f"{name}.weight" for name in names} == stored_weights(backbone).keys()


@dataclass
class Cache:
    layers: dict[nn.Module, tuple[Tensor, Tensor]] = field(default_factory=dict)  # keys and values

    def extend(self, layer: nn.Module, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        if earlier := self.layers.get(layer):
            keys, values = torch.cat([earlier[0], keys], 2), torch.cat([earlier[1], values], 2)
        self.layers[layer] = keys, values
        return keys, values

    def reorder_cache(self, rows: Tensor) -> None:
        self.layers = {layer: (keys[rows], values[rows]) for layer, (keys, values) in self.layers.items()}


class Llama(nn.Module):
    def __init__(self, backbone: Backbone, dtype: torch.dtype) -> None:
        """The layers' matrices stay as they are stored. Packing converts them, so a copy would only take memory."""
        super().__init__()
        config, self.model = backbone.json_file("config.json"), nn.Module()
        weights = {name: one if "_proj" in name else one.to(dtype) for name, one in stored_weights(backbone).items()}
        table = weights["model.embed_tokens.weight"]
        size = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
        self.model.embed_tokens = nn.Embedding.from_pretrained(table)
        self.model.layers = nn.ModuleList(
            _Layer(weights, f"model.layers.{depth}", size, config["rms_norm_eps"])
            for depth in range(config["num_hidden_layers"])
        )
        self.model.norm = _Norm(weights["model.norm.weight"], config["rms_norm_eps"])
        self.lm_head = _Linear(weights.get("lm_head.weight", table))
        self.frequencies = nn.Buffer(1.0 / _rope(config)["rope_theta"] ** (torch.arange(0.0, size, 2) / size))

    def get_input_embeddings(self) -> Any:
        return self.model.embed_tokens

    def get_output_embeddings(self) -> nn.Module:
        return self.lm_head

    def get_decoder(self) -> Any:
        return self.model

    def forward(
        self,
        inputs_embeds: Tensor,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        cache: Cache | None = None,
        use_cache: bool = False,
    ) -> dict[str, Any]:
        """Without a mask and positions it only shows which of its layers it calls."""
        stream, decoder = inputs_embeds, self.get_decoder()
        positions = stream.new_zeros(stream.shape[:2]) if position_ids is None else position_ids
        angles = positions[:, None, :, None].float() * self.frequencies
        turn = angles.cos().to(stream.dtype), angles.sin().to(stream.dtype)
        for layer in decoder.layers:
            stream = layer(stream, turn, attention_mask, cache)
        return {"logits": self.lm_head(decoder.norm(stream)), "cache": cache}


class _Layer(nn.Module):
    def __init__(self, weights: dict[str, Tensor], name: str, head_size: int, epsilon: float) -> None:
        super().__init__()
        self.self_attn, self.mlp = (
            nn.ModuleDict({f"{one}_proj": _Linear(weights[f"{name}.{part}.{one}_proj.weight"]) for one in layers})
            for part, layers in _PRODUCTS.items()
        )
        self.input_layernorm, self.post_attention_layernorm = (
            _Norm(weights[f"{name}.{norm}.weight"], epsilon) for norm in _NORMS
        )
        self.head_size = head_size

    def forward(self, stream: Tensor, turn: tuple[Tensor, Tensor], mask: Tensor | None, cache: Cache | None) -> Tensor:
        normed = self.input_layernorm(stream)
        queries, keys, values = (
            self.self_attn[f"{one}_proj"](normed).unflatten(-1, (-1, self.head_size)).transpose(1, 2) for one in "qkv"
        )
        queries, keys = _Rotation.apply(queries, *turn), _Rotation.apply(keys, *turn)
        if cache:
            keys, values = cache.extend(self, keys, values)
        attended = attend_in_groups(queries, keys, values, mask)
        stream = stream + self.self_attn["o_proj"](attended.flatten(2))
        normed = self.post_attention_layernorm(stream)
        return stream + self.mlp["down_proj"](
            functional.silu(self.mlp["gate_proj"](normed)) * self.mlp["up_proj"](normed)
        )


class _Norm(nn.Module):
    def __init__(self, gain: Tensor, epsilon: float) -> None:
        super().__init__()
        self.weight, self.eps = nn.Parameter(gain, requires_grad=False), epsilon

    def forward(self, stream: Tensor) -> Tensor:
        return functional.rms_norm(stream.float(), self.weight.shape, self.weight.float(), self.eps).to(stream.dtype)


class _Linear(nn.Linear):
    def __init__(self, weight: Tensor) -> None:
        super().__init__(1, 1, bias=False)
        self.weight = nn.Parameter(weight, requires_grad=False)

    def forward(self, inputs: Tensor) -> Tensor:
        return functional.linear(inputs, self.weight.to(inputs.dtype))

    def reset_parameters(self) -> None:
        """Nothing is drawn, so the caller's random state stays as it is."""


class _Rotation(torch.autograd.Function):
    """Its gradient is the rotation back. Autograd's own goes through slices, and compiles to a slow loop."""

    @staticmethod
    def forward(context: Any, heads: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
        context.save_for_backward(cosines, sines)
        return _rotated(heads, cosines, sines)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        cosines, sines = context.saved_tensors
        return _rotated(gradient, cosines, -sines), None, None


def _rotated(heads: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
    first, second = heads.chunk(2, -1)
    return torch.cat([first * cosines - second * sines, second * cosines + first * sines], -1)


def _rope(config: dict[str, Any]) -> dict[str, Any]:
    """transformers 5 moved these settings into a section of their own."""
    return config.get("rope_parameters") or config
