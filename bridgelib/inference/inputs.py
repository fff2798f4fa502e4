"""The images that a caller means."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from PIL import Image

from bridgelib.core.files import Files
from bridgelib.core.images import ImageSource, is_image_name

Images = ImageSource | Iterable[ImageSource]


def images_under(folder: Path) -> list[Path]:
    return [folder / name for name in Files().under(folder) if is_image_name(name)]


def each_image(images: Images) -> Iterator[ImageSource]:
    """One image or many. A folder stands for the images in it, at any depth, in the order of their names."""
    for image in [images] if isinstance(images, str | bytes | os.PathLike | Image.Image) else images:
        if isinstance(image, str | os.PathLike) and os.path.isdir(image):
            yield from images_under(Path(image))
        else:
            yield image
