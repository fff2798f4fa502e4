"""The one image loader, for training and inference: it gives the picture that a viewer shows."""

import io
import os
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from bridgelib.core.errors import BridgeError, first_line
from bridgelib.core.folders import files_under

ImageSource = str | os.PathLike[str] | bytes | Image.Image

SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".gif", ".tif", ".tiff", ".bmp", ".avif", ".ppm", ".pgm", ".jp2"}
    # Pillow cannot open these. They are listed so that they are reported, not passed over.
    | {".heic", ".heif"}
)
_DECODERS = ("JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "AVIF", "PPM", "JPEG2000")

# Pillow refuses pictures past 178 megapixels, and warns from half of that, which cameras reach.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class UnreadableImage(BridgeError):
    def __init__(self, source: ImageSource, reason: str) -> None:
        super().__init__(f"{source if isinstance(source, str | os.PathLike) else 'The image'} {reason}.")
        self.reason = reason


def load_image(source: ImageSource, least_side: int | None = None) -> Image.Image:
    """An upright RGB picture. A large JPEG may be decoded at a smaller size, down to `least_side`."""
    try:
        if isinstance(source, Image.Image):
            return _as_shown(source)
        with Image.open(io.BytesIO(source) if isinstance(source, bytes) else source, formats=_DECODERS) as image:
            if least_side:
                image.draft(None, (least_side, least_side))
            return _as_shown(image)
    except FileNotFoundError as error:
        raise UnreadableImage(source, "is missing") from error
    except UnidentifiedImageError as error:
        raise UnreadableImage(source, f"is empty, or is none of {', '.join(_DECODERS)}") from error
    except Image.DecompressionBombError as error:
        raise UnreadableImage(source, f"is too large: {first_line(error).partition(', could')[0]}") from error
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise UnreadableImage(source, f"cannot be read: {first_line(error)}") from error


def _as_shown(image: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image)
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        try:
            return ImageCms.profileToProfile(image, io.BytesIO(profile), _SRGB, outputMode="RGB") or image
        except ImageCms.PyCMSError:
            pass  # Viewers, too, ignore a broken profile.
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


_SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB"))


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips these to white."""
    levels = np.asarray(image, dtype=np.float32)
    white = 65535 if image.mode != "F" else max(1.0, float(np.nanmax(levels)))
    if (transparent := image.info.get("transparency")) is not None:
        levels = np.where(levels == transparent, white, levels)
    return Image.fromarray(np.nan_to_num(levels * (255 / white)).round().clip(0, 255).astype(np.uint8))


def images_under(folder: Path) -> list[Path]:
    return [path for path in files_under(folder) if path.suffix.lower() in SUFFIXES]
