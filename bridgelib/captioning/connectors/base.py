"""What every kind of connector provides."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from bridgelib.captioning.connectors.grid import Grid
from bridgelib.captioning.settings import ConnectorSettings
from bridgelib.core.errors import BridgeError


class BaseConnector(nn.Module, ABC):
    """Turns an image's patch features into soft tokens."""

    kind: ClassVar[str]  # its name in params.yaml and in bundles
    has_low_mode: ClassVar[bool] = True

    def __init__(self, target_norm: float, **shape: Any) -> None:
        """`shape` holds the subclass's other arguments, from which a bundle builds it again."""
        super().__init__()
        self.shape = shape
        self.scale = nn.Parameter(torch.tensor(float(target_norm)))

    @classmethod
    @abstractmethod
    def sized(cls, in_dim: int, out_dim: int, target_norm: float, settings: ConnectorSettings) -> Self:
        """With random weights, between features of width `in_dim` and a language model of width `out_dim`."""

    @abstractmethod
    def token_grid(self, patches: Grid, *, low: bool = False) -> Grid:
        """The rows and columns of the tokens that a grid of patches becomes."""

    @abstractmethod
    def each(self, images: Sequence[Tensor], *, low: bool = False) -> list[Tensor]:
        """Images with grids of their own, in one pass: each [rows, columns, in_dim] -> [tokens, out_dim]."""

    def start_from(self, weight: Tensor, bias: Tensor) -> None:
        """Take PORTAL's linear map, from pixel-shuffled patches to the language model's embeddings, as the start."""
        raise BridgeError(f"The connector {self.kind} has no PORTAL start. Set init=random.")

    def scaled(self, tokens: Tensor) -> Tensor:
        return functional.normalize(tokens.float(), dim=-1) * self.scale
