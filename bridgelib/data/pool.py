"""Check the unlabelled images, and drop every one that shows a held-out photo."""

import os
from collections.abc import Mapping

from bridgelib.core.batches import map_in_threads
from bridgelib.data import checks, copies
from bridgelib.data.corpus import UNLABELLED, ImageRow
from bridgelib.data.fingerprints import perceptual_hash
from bridgelib.data.record import Record
from bridgelib.data.sources import Source
from bridgelib.data.splits import draw


def checked_pool(source: Source, held_out: Mapping[str, bytes]) -> tuple[list[ImageRow], list[str]]:
    """The images to use, and what was left out. `held_out` has the thumbnails of val and test, by path."""
    settings, labelled = source.reading.settings, set(source.hashes.values())
    problems, firsts = [], dict[str, Record]()
    for record in source.pool:
        if fault := checks.image_fault(record, source.pool_hashes):
            problems.append(fault)
        else:
            firsts.setdefault(source.pool_hashes[str(record.path)], record)
    others = sorted(firsts.keys() - labelled, key=lambda image: draw(image, "sample", settings.seed))

    paths = {image: str(firsts[image].path) for image in sorted(others[: settings.limit])}
    decoded = map_in_threads(copies.thumbnail_or_reason, list(paths.values()), "Checking unlabelled images", "image")
    thumbnails = {}
    for image, small in zip(paths, decoded, strict=True):
        if isinstance(small, str):
            problems.append(f'{firsts[image].where}: "{firsts[image].image}" {small}.')
        else:
            thumbnails[image] = small
    if problems and settings.on_error == "stop":
        raise checks.refusal(problems)
    twins = _twins({paths[image]: small for image, small in thumbnails.items()}, held_out)
    if repeated := len(firsts) - len(others) + len(twins):
        problems.append(f"{repeated:,} unlabelled images are copies of labelled ones.")
    names = {image: os.path.basename(firsts[image].image) for image in thumbnails if paths[image] not in twins}
    rows = [
        ImageRow(image, checks.storable(name), UNLABELLED, perceptual_hash(thumbnails[image]))
        for image, name in names.items()
    ]
    return rows, list(map(checks.storable, problems))


def _twins(thumbnails: Mapping[str, bytes], held_out: Mapping[str, bytes]) -> set[str]:
    """The paths of the images that are copies of held-out ones."""
    if not (thumbnails and held_out):
        return set()
    # A group of copies is known by its first member, so the held-out images come first.
    firsts = copies.group_copies([*held_out, *thumbnails], [*held_out.values(), *thumbnails.values()])
    return {path for path, first in zip(thumbnails, firsts[len(held_out) :], strict=True) if first < len(held_out)}
