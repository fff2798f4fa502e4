"""Find every bad row and image at once, before any long work."""

import os
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from bridgelib.core.batches import in_batches
from bridgelib.core.errors import BridgeError
from bridgelib.core.formats import file_digest
from bridgelib.core.images import UnreadableImage, load_image
from bridgelib.core.progress import progress
from bridgelib.data.record import Record

Result = TypeVar("Result")
MAX_TEXT_CHARACTERS = 10_000
_PROBLEMS_SHOWN, _FILES_IN_A_TASK = 50, 64


def content_hashes(paths: Collection[Path]) -> dict[Path, str | None]:
    """None for a file that cannot be read."""
    return _for_each(
        "Hashing images",
        lambda path: file_digest(path) if os.path.isfile(path) and os.access(path, os.R_OK) else None,
        paths,
    )


def decoding_faults(paths: Collection[Path]) -> dict[Path, str | None]:
    """Each file is decoded to its end: Pillow's verify() accepts half a JPEG."""

    def fault(path: Path) -> str | None:
        try:
            load_image(path, least_side=1)
        except UnreadableImage as error:
            return error.reason
        return None

    return _for_each("Checking images", fault, paths)


def row_fault(record: Record, image: str | None, text: str) -> str | None:
    """`image` is the content hash of the record's file, and `text` says what its text is."""
    if not record.path:
        return f"{record.where} names no image."
    if not image and os.path.exists(record.path):
        return f'{record.where}: "{record.image}" is not a file that can be read.'
    if not image:
        return f'{record.where}: "{record.image}" is not in {record.path.parent.name}/.'
    if not record.text:
        return f'{record.where}: "{record.image}" has no {text}.'
    if (length := len(record.text) + len(record.question)) > MAX_TEXT_CHARACTERS:
        return f"{record.where}: the text has {length:,} characters; the limit is {MAX_TEXT_CHARACTERS:,}."
    return None


def refusal(problems: list[str]) -> BridgeError:
    more = [f"... and {len(problems) - _PROBLEMS_SHOWN} more."] * (len(problems) > _PROBLEMS_SHOWN)
    advice = "Put these right, set data.images if the images are elsewhere, or set data.on_error=skip."
    return BridgeError("\n".join([*problems[:_PROBLEMS_SHOWN], *more, advice]))


def _for_each(label: str, work: Callable[[Path], Result], paths: Collection[Path]) -> dict[Path, Result]:
    results = {}
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool, progress(label, "image", total=len(paths)) as bar:
        for part in pool.map(lambda task: {path: work(path) for path in task}, in_batches(paths, _FILES_IN_A_TASK)):
            results.update(part)
            bar.update(len(part))
    return results
