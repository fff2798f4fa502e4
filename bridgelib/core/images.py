"""The one image loader, for training and inference: it gives the picture that a viewer shows."""

import io
import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

import numpy as np
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from bridgelib.core.errors import BridgeError, first_line
from bridgelib.core.memory import release_freed_memory

type ImageSource = str | os.PathLike[str] | bytes | Image.Image

SUFFIXES = (
    ".jpg", ".jpeg", ".jfif", ".png", ".webp", ".gif", ".tif", ".tiff", ".bmp", ".avif", ".heic", ".heif", ".ppm",
    ".pgm", ".jp2",
)  # fmt: skip
# Each decoder's peak memory for a pixel, in bytes. Pillow keeps four, and some codecs hold copies of their own.
_DECODERS = {"JPEG": 4, "PNG": 4, "WEBP": 18, "GIF": 4, "TIFF": 12, "BMP": 4, "AVIF": 16, "PPM": 4, "JPEG2000": 24}
_PROGRESSIVE_BYTES = 2  # for each band of each pixel: such a JPEG's coefficients are all held, at any scale
_CONVERSION_BYTES = 16  # for each pixel that is being turned into RGB
_MEMORY_BYTES = 1_600_000_000  # for all the images that a process is decoding at one time
_LARGE_PIXELS, _STRIP_PIXELS = 1 << 24, 1 << 21  # A large picture is converted and reduced a strip at a time.
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

try:
    import pi_heif

    pi_heif.register_heif_opener(thumbnails=False)
    _DECODERS["HEIF"] = 12
except ImportError:  # An exported model holds a copy of this file, and needs only Pillow.
    pass

# Pillow refuses pictures past 178 megapixels, and warns from half of that, which cameras reach.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")  # of mistyped EXIF tags


class UnreadableImage(BridgeError):
    def __init__(self, source: ImageSource, reason: str) -> None:
        super().__init__(f"{source if isinstance(source, str | os.PathLike) else 'The image'} {reason}.")
        self.reason = reason


def is_image_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def load_image(source: ImageSource, least_side: int | None = None) -> Image.Image:
    """An upright sRGB picture. A JPEG, or any large picture, may come at a smaller size, down to `least_side`."""
    try:
        if isinstance(source, Image.Image):
            return _as_shown(source, least_side)
        file = io.BytesIO(source) if isinstance(source, bytes) else source
        with Image.open(file, formats=list(_DECODERS)) as image, _budget.reserved(_draft(image, least_side)):
            try:
                return _as_shown(image, least_side)
            finally:
                if _is_large(image):  # Its memory must be free before another thread is let in.
                    image.close()
                    release_freed_memory()
    except FileNotFoundError as error:
        raise UnreadableImage(source, "is missing") from error
    except UnidentifiedImageError as error:
        raise UnreadableImage(source, f"is empty, or is none of {', '.join(_DECODERS)}") from error
    except Image.DecompressionBombError as error:
        raise UnreadableImage(source, f"is too large: {first_line(error).partition(', could')[0]}") from error
    except Exception as error:  # Each codec fails in its own way on a damaged file.
        raise UnreadableImage(source, f"cannot be read: {first_line(error)}") from error


def _draft(image: Image.Image, least_side: int | None) -> int:
    """Choose the scale at which to decode, and return the bytes that loading will take."""
    pixels = image.width * image.height
    needed = pixels * len(image.getbands()) * _PROGRESSIVE_BYTES * bool(image.info.get("progressive"))
    if least_side:
        image.draft(None, (least_side, least_side))
    decoded = image.width * image.height
    needed += decoded * _DECODERS.get(str(image.format), _DECODERS["JPEG"])
    if _is_large(image):
        needed += _STRIP_PIXELS * _CONVERSION_BYTES + 4 * decoded // _reduction(image, least_side) ** 2
    else:
        needed += decoded * _CONVERSION_BYTES
    if needed > _MEMORY_BYTES:
        raise Image.DecompressionBombError(
            f"its {pixels / 1e6:.0f} megapixels take {needed / 1e9:.1f} GB as {image.format}, and the limit is "
            f"{_MEMORY_BYTES / 1e9:.1f}. Save it smaller"
        )
    return needed


def _is_large(image: Image.Image) -> bool:
    return image.width * image.height > _LARGE_PIXELS


def _reduction(image: Image.Image, least_side: int | None) -> int:
    return max(1, min(image.size) // least_side) if least_side else 1


def _as_shown(image: Image.Image, least_side: int | None) -> Image.Image:
    image.load()
    white = max(1.0, float(image.getextrema()[1])) if image.mode == "F" else 65535  # type: ignore[arg-type]
    if not _is_large(image):
        shown = _in_srgb(image, white)
    else:
        factor = _reduction(image, least_side)
        shown = Image.new("RGB", (-(-image.width // factor), -(-image.height // factor)))
        step = factor * max(1, _STRIP_PIXELS // (factor * image.width))
        for top in range(0, image.height, step):
            strip = image.crop((0, top, image.width, min(top + step, image.height)))
            shown.paste(_in_srgb(strip, white).reduce(factor), (0, top // factor))
    if (turn := _turn(image)) is not None:
        shown = shown.transpose(turn)
    if shown is not image:  # With the tags that were applied, a second load would apply them again.
        shown.info = {}
    return shown


def _turn(image: Image.Image) -> Image.Transpose | None:
    """Only the one tag is read. Pillow's exif_transpose writes them all back, and fails on any that is mistyped."""
    try:
        return _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Broken EXIF fails in many ways, and a viewer shows the picture all the same.
        return None


def _in_srgb(image: Image.Image, white: float) -> Image.Image:
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image, white)
    if image.mode != "CMYK" and image.mode != (mode := "RGBA" if image.has_transparency_data else "RGB"):
        image = image.convert(mode)
    if isinstance(profile, bytes) and (transform := _transform(profile, image.mode)):
        image = transform.apply(image)
    if image.mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return image if image.mode == "RGB" else image.convert("RGB")


@lru_cache(16)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for sRGB itself, and for a profile that is broken or does not suit the mode, which viewers ignore too."""
    try:
        given = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if "srgb" in (description := ImageCms.getProfileDescription(given).lower()) and "linear" not in description:
            return None
        # Without the cache of the last pixel, threads can share a transform.
        target, flags = ImageCms.createProfile("sRGB"), ImageCms.Flags.NOCACHE
        return ImageCms.buildTransform(given, target, mode, "RGBA" if mode == "RGBA" else "RGB", flags=flags)
    except ImageCms.PyCMSError, OSError:
        return None


def _to_eight_bits(image: Image.Image, white: float) -> Image.Image:
    """Pillow's own conversion clips these to white."""
    levels = np.asarray(image, dtype=np.float32)
    if (transparent := image.info.get("transparency")) is not None:
        levels = np.where(levels == transparent, white, levels)
    return Image.fromarray(np.nan_to_num(levels * (255 / white)).round().clip(0, 255).astype(np.uint8))


class _Budget:
    """Memory that threads share. One waits until its part is free."""

    def __init__(self, size: int) -> None:
        self._free, self._changed = size, threading.Condition()

    @contextmanager
    def reserved(self, size: int) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: self._free >= size)
            self._free -= size
        try:
            yield
        finally:
            with self._changed:
                self._free += size
                self._changed.notify_all()


_budget = _Budget(_MEMORY_BYTES)
