"""The demo's classes: scikit-learn's handwritten digits (Alpaydin and Kaynak, 1998)."""

from pathlib import Path

import numpy as np
from PIL import Image

_NAMES = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_IMAGES_A_CLASS, _DARKEST = 36, 16


def write_digits(folder: Path) -> Path:
    """Write a folder a class, and return the folder above them."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    for digit, name in enumerate(_NAMES):
        own = folder / f"number_{name}"
        own.mkdir(parents=True, exist_ok=True)
        for number, ink in enumerate(digits.images[digits.target == digit][:_IMAGES_A_CLASS]):
            Image.fromarray((255 - ink * 255 / _DARKEST).astype(np.uint8)).save(own / f"{number:02}.png")
    return folder
