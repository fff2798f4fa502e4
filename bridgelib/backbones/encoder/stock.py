"""transformers' own vision tower."""

from typing import Any

import torch
from torch import Tensor

from bridgelib.backbones.encoder.spec import is_naflex
from bridgelib.backbones.families import family_of, whole_model
from bridgelib.backbones.pinning import Backbone


def stock_tower(backbone: Backbone) -> Any:
    """Without the text tower."""
    import transformers

    if family := family_of(backbone):
        return whole_model(backbone, "auto").get_submodule(family.tower).float()
    kind = transformers.Siglip2VisionModel if is_naflex(backbone) else transformers.SiglipVisionModel
    return backbone.frozen(kind, dtype=torch.float32)


def stock_output(tower: Any, patches: Tensor) -> Any:
    naflex = tower.config.model_type == "siglip2_vision_model"
    return tower(*stock_pixels(patches, naflex=naflex).values(), output_hidden_states=True)


def stock_pixels(patches: Tensor, *, naflex: bool) -> dict[str, Tensor]:
    """A tower's inputs, in order. `patches` is [rows, columns, patch_size, patch_size, 3], normalised."""
    rows, columns, side, _, _ = patches.shape
    if not naflex:
        return {"pixel_values": patches.permute(4, 0, 2, 1, 3).reshape(1, 3, rows * side, columns * side)}
    flat, grid = patches.reshape(1, rows * columns, -1), torch.tensor([[rows, columns]], device=patches.device)
    return {"pixel_values": flat, "pixel_attention_mask": torch.ones_like(flat[..., 0]).long(), "spatial_shapes": grid}
