"""The images that a caller means."""

import base64
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from bridgelib.core.errors import BridgeError
from bridgelib.core.files import Files
from bridgelib.core.images import ImageSource, is_image_name

if TYPE_CHECKING:
    from torch import Tensor

type AnyImage = ImageSource | bytearray | memoryview | IO[bytes] | np.ndarray | Tensor
type Images = AnyImage | Iterable[AnyImage]

_KINDS = "a path, a file's bytes, a file opened in binary mode, a PIL image, or a NumPy or torch array"
_CHANNELS = (1, 3, 4)  # grey, RGB and RGBA
_ROUNDING = 1e-3  # how far arithmetic may push a float past 0 or 1


def images_under(folder: Path) -> list[Path]:
    return [folder / name for name in Files().under(folder) if is_image_name(name)]


def each_image(images: Images) -> Iterator[ImageSource]:
    """One image or many. A folder stands for the images in it, at any depth, in the order of their names."""
    many: Any = images if _holds_several(images) else [images]
    for image in many:
        if isinstance(image, str | os.PathLike) and os.path.isdir(image):
            yield from images_under(Path(image))
        else:
            yield as_image(image)


def as_image(image: Any) -> ImageSource:
    """Files and arrays are copied at once: the caller may close or refill them before their batch is decoded."""
    if isinstance(image, str | os.PathLike | Image.Image):
        return image
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    if _is_pixels(image):
        return _from_array(image)
    if hasattr(image, "read"):
        return _from_file(image)
    raise BridgeError(f"An image was given as {type(image).__name__}; expected {_KINDS}.")


def from_base64(text: str | bytes) -> bytes | None:
    """The file that base64 text or a data URL holds. None if it is neither."""
    encoded = text.encode("utf-8", "replace") if isinstance(text, str) else text
    if encoded.startswith(b"data:"):
        encoded = encoded.partition(b";base64,")[2]
    try:
        return base64.b64decode(encoded.translate(None, b"\r\n"), validate=True) or None
    except ValueError:
        return None


def _holds_several(images: Any) -> bool:
    if _is_pixels(images):
        return bool(images.ndim == 4)
    single = isinstance(images, str | bytes | bytearray | memoryview | Mapping) or hasattr(images, "read")
    return isinstance(images, Iterable) and not single


def _is_pixels(value: Any) -> bool:
    """A NumPy array of paths or of objects is a list of images."""
    return value.dtype.kind in "biuf" if isinstance(value, np.ndarray) else hasattr(value, "__torch_function__")


def _from_file(file: Any) -> bytes:
    if getattr(file, "closed", False) or hasattr(file, "encoding"):
        raise BridgeError(f"An image was given as a file that is closed, or open as text; expected {_KINDS}.")
    if hasattr(file, "seekable") and file.seekable():  # As in Pillow, a buffer that was just written is read whole.
        file.seek(0)
    return bytes(file.read())


def _from_array(array: Any) -> Image.Image:
    shape, is_torch = list(array.shape), not isinstance(array, np.ndarray)
    if is_torch:
        array = (array.float() if array.is_floating_point() else array).numpy(force=True)
    # Where either end could be the channels, each library's own custom decides.
    if array.ndim == 3 and shape[0] in _CHANNELS and (is_torch or shape[2] not in _CHANNELS):
        array = array.transpose(1, 2, 0)
    if not array.size or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in _CHANNELS)):
        raise BridgeError(
            f"An image array has shape {shape}; expected [height, width], [height, width, channels] or "
            "[channels, height, width], with 1, 3 or 4 channels."
        )
    levels = _eight_bits(array)
    return Image.fromarray(levels[..., 0] if levels.shape[2:] == (1,) else levels)


def _eight_bits(array: np.ndarray) -> np.ndarray:
    if array.dtype == np.uint8:
        return array.copy()
    least, most = float(array.min()), float(array.max())
    if array.dtype == np.uint16:
        white = 65535
    elif array.dtype.kind in "bf" and least >= -_ROUNDING and most <= 1 + _ROUNDING:
        white = 1
    elif least >= 0 and most <= 255 and not (array % 1).any():
        white = 255
    else:
        raise BridgeError(
            f"An image array holds {array.dtype} from {least:g} to {most:g}; expected whole numbers from 0 to 255, or "
            "floats from 0 to 1. Give the pixels before any normalisation."
        )
    return (array.astype(np.float32) * (255 / white)).round().clip(0, 255).astype(np.uint8)
