"""Know a model's training images again, without keeping them, their names or their texts.

Each has the start of its file's SHA-256 and a perceptual hash, which changes little when a photo is saved again.
"""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from bridgelib.core.formats import Format, file_digest
from bridgelib.core.images import ImageSource
from bridgelib.data.copies import COLOUR_SIDE, GREY_SIDE, thumbnail
from bridgelib.data.corpus import ImageRow

FORMAT = Format("fingerprints", 2)  # A safetensors file of version 1 would need no digest.
FILE = "fingerprints.safetensors"
SAME_FILE, COPY = "the same file", "looks like a copy"

# A row is the file's digest, then the signs of the thumbnail's lowest frequencies, then each quarter's mean colour.
_DIGEST, _SIGNS, _COLOURS = slice(0, 16), slice(16, 32), slice(32, 44)
_BITS = 8 * (_SIGNS.stop - _SIGNS.start)
# Looser limits take drawings with one layout for each other. Two unrelated photos differ in half of their signs.
_MOST_SIGNS_CHANGED, _MOST_COLOUR_LEVELS = 12, 2
_LEAST_POSITIVE_SIGNS = _BITS // 4  # A flat picture has fewer, and looks like any other of its colour.
_PAIRS_AT_ONCE = 1 << 20

_STEPS = np.arange(GREY_SIDE)
# Whole numbers keep the cosine transform exact, so all machines find the same signs.
_COSINES = np.rint(1024 * np.cos(np.pi * np.outer(_STEPS, _STEPS + 0.5) / GREY_SIDE)).astype(np.int64)
_LOWEST = np.add.outer(_STEPS, _STEPS).argsort(None, kind="stable")[1 : _BITS + 1]


def perceptual_hash(small: bytes) -> str:
    """Of what `copies.thumbnail` gives, in hexadecimal."""
    grey, colours = np.split(np.frombuffer(small, np.uint8), [GREY_SIDE**2])
    signs = (_COSINES @ grey.reshape(GREY_SIDE, GREY_SIDE) @ _COSINES.T).ravel()[_LOWEST] > 0
    quarters = colours.reshape(2, COLOUR_SIDE // 2, 2, COLOUR_SIDE // 2, 3).mean((1, 3)).round().astype(np.uint8)
    return (np.packbits(signs).tobytes() + quarters.tobytes()).hex()


@dataclass(frozen=True, eq=False)
class Fingerprints:
    rows: np.ndarray  # [images, 44] bytes, sorted
    complete: bool = True  # False if the model also learned from images that were not recorded

    @classmethod
    def of(cls, images: Iterable[ImageRow]) -> Fingerprints:
        return cls(np.unique(_rows(images), axis=0))

    @classmethod
    def of_sources(cls, sources: Iterable[ImageSource]) -> Fingerprints:
        """Of images that are in no corpus."""
        return cls.of(ImageRow(_file_hash(one), "", "train", perceptual_hash(thumbnail(one))) for one in sources)

    @classmethod
    def unknown(cls) -> Fingerprints:
        return cls(_rows([]), complete=False)

    @classmethod
    def load(cls, bundle: Path) -> Fingerprints:
        """A bundle from 0.1.0 has none."""
        if not (bundle / FILE).exists():
            return cls.unknown()
        arrays, fields = FORMAT.load_arrays(bundle / FILE)
        return cls(arrays["images"], fields["complete"])

    def save(self, bundle: Path) -> None:
        FORMAT.save_arrays(bundle / FILE, {"images": self.rows}, {"complete": self.complete})

    def __or__(self, other: Fingerprints) -> Fingerprints:
        return Fingerprints(np.unique(np.vstack([self.rows, other.rows]), axis=0), self.complete and other.complete)

    def find(self, images: Sequence[ImageRow]) -> dict[str, str]:
        """The files of those that are among these, each with how it was known: SAME_FILE or COPY."""
        asked, digests = _rows(images), set(map(bytes, self.rows[:, _DIGEST]))
        found = (
            SAME_FILE if bytes(row[_DIGEST]) in digests else COPY * bool(alike)
            for row, alike in zip(asked, self._have_copies(asked), strict=True)
        )
        return dict(sorted((image.file, how) for image, how in zip(images, found, strict=True) if how))

    def _have_copies(self, asked: np.ndarray) -> np.ndarray:
        known = self.rows[np.bitwise_count(self.rows[:, _SIGNS]).sum(1) >= _LEAST_POSITIVE_SIGNS]
        theirs, ours = (rows[:, _SIGNS].copy().view(np.uint64).T.copy() for rows in (asked, known))
        alike, step = np.zeros(len(asked), bool), 1 + _PAIRS_AT_ONCE // (1 + len(known))
        for start in range(0, len(asked), step):
            changed = np.bitwise_count(theirs[:, start : start + step, None] ^ ours[:, None]).sum(0, np.uint8)
            ones, others = (changed <= _MOST_SIGNS_CHANGED).nonzero()
            tints = np.abs(asked[start + ones, _COLOURS].astype(np.int16) - known[others, _COLOURS]).max(1)
            alike[start + ones[tints <= _MOST_COLOUR_LEVELS]] = True
        return alike


def _rows(images: Iterable[ImageRow]) -> np.ndarray:
    """An older corpus has no perceptual hashes. Zeros stand in for them, and match nothing."""
    texts = (f"{image.hash[: 2 * _DIGEST.stop]}{image.perceptual_hash}" for image in images)
    content = bytes.fromhex("".join(text.ljust(2 * _COLOURS.stop, "0") for text in texts))
    return np.frombuffer(content, np.uint8).reshape(-1, _COLOURS.stop)


def _file_hash(source: ImageSource) -> str:
    """An image in memory has no file, so its pixels stand in."""
    if isinstance(source, Image.Image):
        return hashlib.sha256(source.tobytes()).hexdigest()
    return hashlib.sha256(source).hexdigest() if isinstance(source, bytes) else file_digest(Path(source))
