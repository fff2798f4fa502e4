"""A SigLIP tower's weights, by part."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from bridgelib.backbones.encoder.spec import tower_config
from bridgelib.backbones.pinning import Backbone
from bridgelib.backbones.stored import stored_weights
from bridgelib.core.errors import BridgeError

_LANDMARK = "embeddings.position_embedding.weight"  # Each tower has one.


@dataclass(frozen=True)
class Weights:
    """Those of a tower, or of a part of it."""

    backbone: Backbone
    config: Mapping[str, Any]
    device: torch.device
    stored: Mapping[str, Tensor]
    prefix: str

    @classmethod
    def of(cls, backbone: Backbone, tower: str, device: torch.device) -> Weights:
        """`tower` is vision or text."""
        stored = stored_weights(backbone)
        prefix = next((name for name in stored if name.endswith(_LANDMARK) and tower in name), f"{tower}_model.")
        return cls(backbone, tower_config(backbone, tower), device, stored, prefix.removesuffix(_LANDMARK))

    def __truediv__(self, part: str) -> Weights:
        return replace(self, prefix=f"{self.prefix}{part}.")

    def __getitem__(self, name: str) -> Tensor:
        """In fp32, on the device."""
        # Rounding can depend on where in its file a matrix lies. The layers' are copied when they are packed.
        return self.as_stored(name).to(self.device, torch.float32, copy="encoder.layers" not in self.prefix)

    def as_stored(self, name: str) -> Tensor:
        if self.prefix + name not in self.stored:
            raise BridgeError(f"{self.backbone.id} lacks weights of its model, such as {self.prefix}{name}.")
        return self.stored[self.prefix + name]

    def pair(self, layer: str) -> tuple[Tensor, Tensor]:
        """A layer's weight and bias."""
        return self[f"{layer}.weight"], self[f"{layer}.bias"]

    def layers(self) -> list[Weights]:
        return [self / f"encoder.layers.{depth}" for depth in range(self.config["num_hidden_layers"])]
