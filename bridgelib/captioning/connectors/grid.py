"""From a grid of patches to a grid of tokens. Works on NumPy arrays and on tensors."""

from dataclasses import dataclass
from typing import Any, TypeVar

from bridgelib.core.errors import require_at_least, require_choice

Array = TypeVar("Array", bound=Any)
Grid = tuple[int, int]


@dataclass
class ConnectorSettings:
    tokens: str = "full"
    shuffle: int = 2
    hidden: int | None = None

    def __post_init__(self) -> None:
        require_choice("connector.tokens", self.tokens, ("full", "low"))
        require_at_least("connector.shuffle", self.shuffle, 1)
        require_at_least("connector.hidden", self.hidden, 1)

    @property
    def low(self) -> bool:
        return self.tokens == "low"


def token_grid(patches: Grid, factor: int, *, low: bool = False) -> Grid:
    """Low-token mode keeps two thirds of each side, rounded up: 12x12 becomes 8x8."""
    rows, columns = (-(-side // factor) for side in patches)
    return (-(-2 * rows // 3), -(-2 * columns // 3)) if low else (rows, columns)


def pixel_shuffle(patches: Array, factor: int) -> Array:
    """[..., rows, columns, width] -> [..., rows / factor, columns / factor, factor² * width].

    A block's patches follow each other in row order. An odd grid repeats its last row and column, so none is dropped.
    """
    *batch, rows, columns, width = patches.shape
    down, across = token_grid((rows, columns), factor)
    if rows % factor:
        patches = patches[..., [min(row, rows - 1) for row in range(down * factor)], :, :]
    if columns % factor:
        patches = patches[..., [min(column, columns - 1) for column in range(across * factor)], :]
    blocks = patches.reshape(*batch, down, factor, across, factor * width).swapaxes(-3, -2)
    return blocks.reshape(*batch, down, across, factor * factor * width)
