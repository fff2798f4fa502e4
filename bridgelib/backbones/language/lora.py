"""Low-rank changes to a language model's matrices. peft trains them; using them needs only a sum."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn


def linear_layers(model: nn.Module) -> dict[str, Any]:
    """By name. A layer that has a change counts as one, without the layers inside it."""
    from transformers.pytorch_utils import Conv1D

    found: dict[str, Any] = {}
    inside_last = "."
    for name, module in model.named_modules():
        plain = type(module).forward in (nn.Linear.forward, Conv1D.forward)
        if (plain or hasattr(module, "lora_A")) and not name.startswith(inside_last):
            found[name], inside_last = module, f"{name}."
    return found


def matrix_of(layer: Any) -> Tensor:
    """[outputs, inputs], without any change. GPT-2's layers keep the transpose."""
    layer = getattr(layer, "base_layer", layer)
    return layer.weight if isinstance(layer, nn.Linear) else layer.weight.T


def attach(model: Any, rank: int, seed: int) -> list[nn.Parameter]:
    """Give each linear layer of the text decoder a change that starts at zero, and return what can be trained."""
    import peft

    of_text = set(model.get_decoder().modules()) - {model.get_output_embeddings()}
    others = [name for name, layer in linear_layers(model).items() if layer not in of_text]
    config = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear", exclude_modules=others)
    with torch.random.fork_rng([]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "fan_in_fan_out")  # peft puts this right itself, for GPT-2
        torch.default_generator.manual_seed(seed)
        peft.inject_adapter_in_model(config, model)
    weights = [weight for weight in model.eval().parameters() if weight.requires_grad]
    for weight in weights:
        weight.data = weight.data.float()  # bf16 would round small steps away
    return weights


def change_of(layer: Any) -> tuple[Tensor, Tensor] | None:
    """If a layer has a change, two matrices whose product is what its weight gains."""
    if not hasattr(layer, "lora_A"):
        return None
    left, right = layer.lora_B["default"].weight * layer.scaling["default"], layer.lora_A["default"].weight
    return (right.T, left.T) if layer.fan_in_fan_out else (left, right)


def factors(model: nn.Module) -> dict[str, np.ndarray]:
    """For each changed layer, "name/left" and "name/right"."""
    found: dict[str, np.ndarray] = {}
    for name, layer in model.named_modules():
        for side, factor in zip(("left", "right"), change_of(layer) or (), strict=False):
            found[f"{name}/{side}"] = factor.detach().cpu().numpy()
    return found


def merge(model: nn.Module, changes: Mapping[str, np.ndarray]) -> None:
    """Add the changes to a model without any, which then runs as fast as before."""
    for name in {key.partition("/")[0] for key in changes}:
        weight = model.get_parameter(f"{name}.weight")
        gain = torch.tensor(changes[f"{name}/left"]) @ torch.tensor(changes[f"{name}/right"])
        weight.data = (weight + gain.to(weight.device)).to(weight.dtype)
