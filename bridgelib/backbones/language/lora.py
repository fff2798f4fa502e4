"""Low-rank changes to a language model's matrices. peft trains them; using them needs only a sum."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn


def attach(model: nn.Module, rank: int, seed: int) -> list[nn.Parameter]:
    """Give each linear layer but the head a change that starts at zero, and return what can be trained."""
    import peft

    with torch.random.fork_rng([]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "fan_in_fan_out")  # peft puts this right itself, for GPT-2
        torch.default_generator.manual_seed(seed)
        peft.inject_adapter_in_model(peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear"), model)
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
