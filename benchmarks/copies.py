"""How many copies of a folder's images are found, and how many of its different images are taken for copies."""

import argparse
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from bridgelib.core.formats import file_digest
from bridgelib.core.images import load_image
from bridgelib.data.copies import group_copies, thumbnail
from bridgelib.inference.inputs import images_under

# Each kind's scale, file type and quality.
KINDS = {
    "PNG": (1, "png", 0),
    "JPEG 90": (1, "jpg", 90),
    "JPEG 50": (1, "jpg", 50),
    "WebP 80": (1, "webp", 80),
    "half size, JPEG 85": (0.5, "jpg", 85),
    "1.5 times, JPEG 75": (1.5, "jpg", 75),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.copies", description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--copied", type=int, default=100, help="how many images get a copy of each kind")
    options = parser.parse_args()
    print(f"| set | images | grouped as they are | {' | '.join(KINDS)} |\n|---|---|---|{'---|' * len(KINDS)}")
    for folder in options.folders:
        paths = list({file_digest(path): str(path) for path in images_under(folder)}.values())
        thumbnails = list(map(thumbnail, paths))
        grouped = sum(count for count in Counter(group_copies(paths, thumbnails)).values() if count > 1)
        copied = range(0, len(paths), max(1, len(paths) // options.copied))
        shares = (_found(paths, thumbnails, copied, *kind) for kind in KINDS.values())
        print(f"| {folder.name} | {len(paths):,} | {grouped} | {' | '.join(f'{share:.0%}' for share in shares)} |")


def _found(
    paths: list[str], thumbnails: list[bytes], copied: Sequence[int], scale: float, kind: str, quality: int
) -> float:
    with tempfile.TemporaryDirectory() as folder:
        copies = [f"{folder}/{number}.{kind}" for number in copied]
        for number, copy in zip(copied, copies, strict=True):
            image = load_image(paths[number])
            size = (round(scale * image.width), round(scale * image.height))
            image.resize(size, Image.Resampling.BICUBIC).save(copy, quality=quality)
        firsts = group_copies(paths + copies, thumbnails + list(map(thumbnail, copies)))
    return sum(firsts[number] == first for number, first in zip(copied, firsts[len(paths) :], strict=True)) / len(
        copies
    )


if __name__ == "__main__":
    main()
