"""From a grid of patches to a grid of tokens. Works on NumPy arrays and on tensors."""

from typing import Any

type Grid = tuple[int, int]


def shuffled_grid(patches: Grid, factor: int) -> Grid:
    rows, columns = (-(-side // factor) for side in patches)
    return rows, columns


def pixel_shuffle[Array: Any](patches: Array, factor: int) -> Array:
    """[..., rows, columns, width] -> [..., rows / factor, columns / factor, factor² * width].

    A block's patches follow each other in row order. An odd grid repeats its last row and column, so none is dropped.
    """
    *batch, rows, columns, width = patches.shape
    down, across = shuffled_grid((rows, columns), factor)
    if rows % factor:
        patches = patches[..., [min(row, rows - 1) for row in range(down * factor)], :, :]
    if columns % factor:
        patches = patches[..., [min(column, columns - 1) for column in range(across * factor)], :]
    blocks = patches.reshape(*batch, down, factor, across, factor * width).swapaxes(-3, -2)
    return blocks.reshape(*batch, down, across, factor * factor * width)
