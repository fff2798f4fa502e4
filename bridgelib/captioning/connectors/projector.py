"""The connector of a pretrained vision-language model."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from bridgelib.captioning.connectors.base import BaseConnector
from bridgelib.captioning.connectors.grid import Grid, pixel_shuffle, shuffled_grid
from bridgelib.captioning.settings import ConnectorSettings
from bridgelib.core.errors import BridgeError


class Projector(BaseConnector):
    """Pixel shuffle, then one Linear, or two around a GELU. Its tokens keep their own lengths."""

    kind, has_low_mode = "projector", False

    def __init__(
        self,
        in_dim: int,
        out_dim: int,
        target_norm: float,
        *,
        shuffle: int,
        hidden: int | None = None,
        norm: bool = False,
        bias: bool = False,
    ) -> None:
        shape = {"shuffle": shuffle, "hidden": hidden, "norm": norm, "bias": bias}
        super().__init__(target_norm, in_dim=in_dim, out_dim=out_dim, **shape)
        self.shuffle, width = shuffle, in_dim * shuffle**2
        self.norm = nn.LayerNorm(width) if norm else nn.Identity()
        self.first = nn.Linear(width, hidden, bias) if hidden else None
        self.last = nn.Linear(hidden or width, out_dim, bias)

    @classmethod
    def sized(cls, in_dim: int, out_dim: int, target_norm: float, settings: ConnectorSettings) -> Self:
        return cls(in_dim, out_dim, target_norm, shuffle=settings.shuffle, hidden=settings.hidden)

    def token_grid(self, patches: Grid, *, low: bool = False) -> Grid:
        if low:
            raise BridgeError("A pretrained model's projector has no low-token mode. Use full tokens.")
        return shuffled_grid(patches, self.shuffle)

    def each(self, images: Sequence[Tensor], *, low: bool = False) -> list[Tensor]:
        grids = [self.token_grid((patches.shape[0], patches.shape[1]), low=low) for patches in images]
        tokens = self.norm(torch.cat([pixel_shuffle(one, self.shuffle).flatten(0, 1).float() for one in images]))
        if self.first:
            tokens = functional.gelu(self.first(tokens))
        return list(self.last(tokens).float().split([rows * columns for rows, columns in grids]))
