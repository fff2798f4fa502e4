"""The reference connector: patch features in, soft tokens out."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from bridgelib.captioning.connectors.base import BaseConnector
from bridgelib.captioning.connectors.grid import Grid, pixel_shuffle, shuffled_grid
from bridgelib.captioning.settings import ConnectorSettings
from bridgelib.core.errors import BridgeError

_USUAL_HIDDEN = 1536


class Connector(BaseConnector):
    """Pixel shuffle, Linear, GELU, Linear, then each token scaled to one learned length."""

    kind = "mlp"

    def __init__(
        self, in_dim: int, hidden: int, out_dim: int, target_norm: float, *, shuffle: int = 2, overlap: bool = True
    ) -> None:
        """Low-token mode averages windows of tokens. Without `overlap` they are smaller, and blur less."""
        super().__init__(target_norm, in_dim=in_dim, hidden=hidden, out_dim=out_dim, shuffle=shuffle, overlap=overlap)
        self.in_dim, self.shuffle, self.overlap = in_dim, shuffle, overlap
        self.first = nn.Linear(in_dim * shuffle**2, hidden)
        self.second = nn.Linear(hidden, out_dim)

    @classmethod
    def sized(cls, in_dim: int, out_dim: int, target_norm: float, settings: ConnectorSettings) -> Self:
        hidden = settings.hidden or max(out_dim, _USUAL_HIDDEN)
        return cls(in_dim, hidden, out_dim, target_norm, shuffle=settings.shuffle, overlap=False)

    def token_grid(self, patches: Grid, *, low: bool = False) -> Grid:
        """Low-token mode keeps two thirds of each side, rounded up: 12x12 becomes 8x8."""
        rows, columns = shuffled_grid(patches, self.shuffle)
        return (-(-2 * rows // 3), -(-2 * columns // 3)) if low else (rows, columns)

    @torch.no_grad()
    def start_from(self, weight: Tensor, bias: Tensor) -> None:
        """Hidden units past the output's width keep their random inputs and start with no output, so they can learn."""
        width, hidden = self.second.weight.shape
        if hidden < width:
            raise BridgeError(
                f"PORTAL maps into the language model's {width} dimensions before the hidden layer's GELU, so "
                f"connector.hidden must be {width} or more, not {hidden}. Raise it, or set init=random."
            )
        self.first.weight[:width], self.first.bias[:width] = weight, bias
        self.second.weight.copy_(torch.eye(width, hidden))
        self.second.bias.zero_()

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
        merged = [self._merge(patches[None], low)[0] for patches in images]
        return list(self._project(torch.cat(merged)).split([len(tokens) for tokens in merged]))

    def _merge(self, patches: Tensor, low: bool) -> Tensor:
        """[batch, rows, columns, in_dim] -> [batch, tokens, shuffle² * in_dim]"""
        _, rows, columns, width = patches.shape
        if width != self.in_dim:
            raise BridgeError(f"The features have width {width}, but this connector takes {self.in_dim}.")
        merged = pixel_shuffle(patches, self.shuffle).to(self.first.weight.dtype)
        if low:
            for axis, size in enumerate(self.token_grid((rows, columns), low=True), 1):
                merged = _pooled(merged, axis, size, overlap=self.overlap)
        return merged.flatten(1, 2)

    def _project(self, merged: Tensor) -> Tensor:
        return self.scaled(self.second(functional.gelu(self.first(merged))))


def _pooled(tokens: Tensor, axis: int, size: int, *, overlap: bool) -> Tensor:
    """Along one axis. With `overlap` this is torch's adaptive pooling, which MPS has only for sizes that divide."""
    down, up = (math.floor, math.ceil) if overlap else (round, round)
    edges = [part * tokens.shape[axis] / size for part in range(size + 1)]
    windows = [tokens.narrow(axis, down(start), up(end) - down(start)) for start, end in pairwise(edges)]
    return torch.stack([window.mean(axis) for window in windows], axis)
