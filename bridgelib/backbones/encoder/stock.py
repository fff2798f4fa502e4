"""transformers' own vision tower."""

from typing import Any

import torch
from torch import Tensor

from bridgelib.backbones.encoder.spec import is_naflex
from bridgelib.backbones.pinning import Backbone


def stock_tower(backbone: Backbone) -> Any:
    """Without the text tower."""
    import transformers

    kind = transformers.Siglip2VisionModel if is_naflex(backbone) else transformers.SiglipVisionModel
    return backbone.frozen(kind, dtype=torch.float32)


def stock_output(tower: Any, patches: Tensor) -> Any:
    """`patches` is [rows, columns, patch_size, patch_size, 3], normalised."""
    rows, columns, side, _, _ = patches.shape
    if tower.config.model_type == "siglip_vision_model":
        picture = patches.permute(4, 0, 2, 1, 3).reshape(1, 3, rows * side, columns * side)
        return tower(picture, output_hidden_states=True)
    flat, grid = patches.reshape(1, rows * columns, -1), torch.tensor([[rows, columns]], device=patches.device)
    return tower(flat, torch.ones_like(flat[..., 0]).long(), grid, output_hidden_states=True)
