"""The connector: patch features in, soft tokens out."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from bridgelib.captioning.connectors.grid import Grid, pixel_shuffle, token_grid
from bridgelib.core.errors import BridgeError


class Connector(nn.Module):
    """Pixel shuffle, Linear, GELU, Linear, then each token scaled to one learned length."""

    def __init__(self, in_dim: int, hidden: int, out_dim: int, target_norm: float, *, shuffle: int = 2) -> None:
        super().__init__()
        self.in_dim, self.shuffle = in_dim, shuffle
        self.shape = {"in_dim": in_dim, "hidden": hidden, "out_dim": out_dim, "shuffle": shuffle}
        self.first = nn.Linear(in_dim * shuffle**2, hidden)
        self.second = nn.Linear(hidden, out_dim)
        self.scale = nn.Parameter(torch.tensor(float(target_norm)))

    def forward(self, features: Tensor, grid: Grid | None = None, *, low: bool = False) -> Tensor:
        """[batch, patches, in_dim] -> [batch, tokens, out_dim]. The grid is a square unless one is given."""
        if features.ndim != 3:
            raise BridgeError(f"features has shape {list(features.shape)}; expected [batch, patches, {self.in_dim}].")
        count = features.shape[1]
        rows, columns = grid or (math.isqrt(count),) * 2
        if rows * columns != count:
            raise BridgeError(f"{count} patches do not fill a {rows}x{columns} grid. Pass their grid, without padding.")
        return self._project(self._merge(features.unflatten(1, (rows, columns)), low))

    def each(self, images: Sequence[Tensor], *, low: bool = False) -> list[Tensor]:
        """Images with grids of their own, in one pass: each [rows, columns, in_dim] -> [tokens, out_dim]."""
        merged = [self._merge(patches[None], low)[0] for patches in images]
        return list(self._project(torch.cat(merged)).split([len(tokens) for tokens in merged]))

    def _merge(self, patches: Tensor, low: bool) -> Tensor:
        """[batch, rows, columns, in_dim] -> [batch, tokens, shuffle² * in_dim]"""
        _, rows, columns, width = patches.shape
        if width != self.in_dim:
            raise BridgeError(f"The features have width {width}, but this connector takes {self.in_dim}.")
        merged = pixel_shuffle(patches, self.shuffle).to(self.first.weight.dtype)
        if low:
            size = token_grid((rows, columns), self.shuffle, low=True)
            merged = functional.adaptive_avg_pool2d(merged.permute(0, 3, 1, 2), size).permute(0, 2, 3, 1)
        return merged.flatten(1, 2)

    def _project(self, merged: Tensor) -> Tensor:
        tokens = self.second(functional.gelu(self.first(merged)))
        return functional.normalize(tokens.float(), dim=-1) * self.scale
