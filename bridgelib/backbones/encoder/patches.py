"""Cut a picture into the encoder's patches."""

import math

import numpy as np

from bridgelib.backbones.encoder.spec import EncoderSpec
from bridgelib.core.images import ImageSource, load_image

# A JPEG decoded at this multiple of the final size resamples as the whole one does.
_DECODE_MARGIN = 3


def even_grid(height: int, width: int, max_patches: int) -> tuple[int, int]:
    """The largest grid of whole 2x2 blocks that keeps the aspect ratio, rounded up as NaFlex rounds it."""
    blocks = max_patches // 4
    by_rows = [(rows, -(-rows * width // height)) for rows in range(1, blocks + 1)]
    by_columns = [(-(-columns * height // width), columns) for columns in range(1, blocks + 1)]
    rows, columns = max((grid for grid in by_rows + by_columns if math.prod(grid) <= blocks), key=math.prod)
    return 2 * rows, 2 * columns


def nearest_grid(height: float, width: float, least: int, most: int) -> tuple[int, int]:
    """LFM2-VL's grid of whole 2x2 blocks for an image of this size in patches: its own, if that is in range."""
    sides = height / 2, width / 2
    blocks = [max(1, round(side)) for side in sides]
    if 4 * math.prod(blocks) > most:
        blocks = [min(max(1, math.floor(side / math.sqrt(height * width / most))), most // 4) for side in sides]
    elif 4 * math.prod(blocks) < least:
        blocks = [min(math.ceil(side * math.sqrt(least / (height * width))), most // 4) for side in sides]
    return 2 * blocks[0], 2 * blocks[1]


def cut_patches(source: ImageSource, spec: EncoderSpec) -> np.ndarray:
    """[rows, columns, patch_size, patch_size, 3] bytes."""
    side = spec.patch_size
    image = load_image(source, least_side=_DECODE_MARGIN * side * math.isqrt(spec.max_patches))
    if spec.image_size:
        height = width = spec.image_size
    elif spec.min_patches:
        grid = nearest_grid(image.height / side, image.width / side, spec.min_patches, spec.max_patches)
        height, width = (count * side for count in grid)
    else:
        height, width = (count * side for count in even_grid(image.height, image.width, spec.max_patches))
    rows, columns = height // side, width // side
    # The checkpoint's own convolution leaves out the same remainder: 6 of 384 pixels at a patch size of 14.
    pixels = np.asarray(image.resize((width, height), spec.resample))[: rows * side, : columns * side]
    return pixels.reshape(rows, side, columns, side, 3).swapaxes(1, 2)
