"""A stand-in for the code that Jais 3 brings, after public accounts of it. It is copied into a model's folder.

What sets it apart from transformers' own models: the cache is `past_key_values`, a `cache` argument is ignored,
`logits_to_keep` is a count or a list of places, and its norm works in groups.
"""

import torch
from torch import nn
from transformers import DynamicCache, GenerationMixin, PreTrainedConfig, PreTrainedModel
from transformers.masking_utils import create_causal_mask
from transformers.modeling_outputs import CausalLMOutputWithPast
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS


class K2HorizonConfig(PreTrainedConfig):
    model_type = "k2_horizon"

    vocab_size: int = 64256
    hidden_size: int = 1536
    intermediate_size: int = 5120
    num_hidden_layers: int = 28
    num_attention_heads: int = 32
    num_key_value_heads: int = 8
    head_dim: int = 64
    max_position_embeddings: int = 131072
    layernorm_num_groups: int = 1
    rms_norm_eps: float = 1e-5
    rotary_base: float = 100000.0
    initializer_range: float = 0.023
    tie_word_embeddings: bool = False


class GroupedNorm(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.groups, self.variance_epsilon = config.layernorm_num_groups, config.rms_norm_eps
        self.weight = nn.Parameter(torch.ones(config.hidden_size))

    def forward(self, states):
        groups = states.float().unflatten(-1, (self.groups, -1))
        groups = groups * torch.rsqrt(groups.square().mean(-1, keepdim=True) + self.variance_epsilon)
        return (self.weight * groups.flatten(-2)).to(states.dtype)


class Attention(nn.Module):
    is_causal = True

    def __init__(self, config, depth):
        super().__init__()
        self.config, self.layer_idx = config, depth
        self.num_key_value_groups = config.num_attention_heads // config.num_key_value_heads
        queries, keys = (config.head_dim * n for n in (config.num_attention_heads, config.num_key_value_heads))
        self.q_proj, self.k_proj, self.v_proj = (nn.Linear(config.hidden_size, n, False) for n in (queries, keys, keys))
        self.o_proj = nn.Linear(queries, config.hidden_size, False)

    def forward(self, states, cos, sin, mask, past_key_values):
        def heads(projection):
            return projection(states).view(*states.shape[:2], -1, self.config.head_dim).transpose(1, 2)

        def turned(vectors):
            first, second = vectors.chunk(2, -1)
            return vectors * cos + torch.cat([-second, first], -1) * sin

        queries, keys, values = turned(heads(self.q_proj)), turned(heads(self.k_proj)), heads(self.v_proj)
        if past_key_values is not None:
            keys, values = past_key_values.update(keys, values, self.layer_idx)
        attend = ALL_ATTENTION_FUNCTIONS[self.config._attn_implementation]
        return self.o_proj(attend(self, queries, keys, values, mask, scaling=self.config.head_dim**-0.5)[0].flatten(2))


class FeedForward(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.gate_proj, self.up_proj = (nn.Linear(config.hidden_size, config.intermediate_size, False) for _ in "gu")
        self.down_proj = nn.Linear(config.intermediate_size, config.hidden_size, False)

    def forward(self, states):
        return self.down_proj(nn.functional.silu(self.gate_proj(states)) * self.up_proj(states))


class Layer(nn.Module):
    def __init__(self, config, depth):
        super().__init__()
        self.self_attn, self.mlp = Attention(config, depth), FeedForward(config)
        self.input_layernorm, self.post_attention_layernorm = GroupedNorm(config), GroupedNorm(config)

    def forward(self, states, *context):
        states = states + self.self_attn(self.input_layernorm(states), *context)
        return states + self.mlp(self.post_attention_layernorm(states))


class K2HorizonForCausalLM(PreTrainedModel, GenerationMixin):
    config_class, base_model_prefix = K2HorizonConfig, "model"
    _supports_sdpa = True

    def __init__(self, config):
        super().__init__(config)
        self.model = nn.Module()
        self.model.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.model.layers = nn.ModuleList(Layer(config, depth) for depth in range(config.num_hidden_layers))
        self.model.norm = GroupedNorm(config)
        self.lm_head = nn.Linear(config.hidden_size, config.vocab_size, False)
        self.post_init()

    def get_input_embeddings(self):
        return self.model.embed_tokens

    def forward(
        self,
        input_ids=None,
        attention_mask=None,
        position_ids=None,
        past_key_values=None,
        inputs_embeds=None,
        labels=None,
        use_cache=None,
        logits_to_keep=0,
        **_ignored,
    ):
        states = embeds = self.model.embed_tokens(input_ids) if inputs_embeds is None else inputs_embeds
        if use_cache and past_key_values is None:
            past_key_values = DynamicCache(config=self.config)
        if position_ids is None:
            known = 0 if past_key_values is None else past_key_values.get_seq_length()
            position_ids = known + torch.arange(states.shape[1], device=states.device)[None]
        mask = create_causal_mask(self.config, states, attention_mask, past_key_values, position_ids)
        steps = torch.arange(0, 1, 2 / self.config.head_dim, device=states.device).repeat(2)
        angles = position_ids[:, None, :, None] * self.config.rotary_base**-steps
        cos, sin = angles.cos().to(states.dtype), angles.sin().to(states.dtype)
        for layer in self.model.layers:
            states = layer(states, cos, sin, mask, past_key_values)
        kept = slice(-logits_to_keep, None) if isinstance(logits_to_keep, int) else logits_to_keep
        logits = self.lm_head(self.model.norm(states)[:, kept, :])
        loss = None if labels is None else self.loss_function(logits, labels, self.config.vocab_size)
        return CausalLMOutputWithPast(loss, logits, past_key_values=past_key_values, hidden_states=(embeds,))
