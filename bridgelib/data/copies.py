"""Find the images that are one photo, saved again in another format, quality or size.

Thumbnails propose each image's nearest few, in n log n time. A pair is then compared in more detail than the
thumbnails hold, because flat tiles, drawings and pages of text can have the same thumbnail and still differ.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from PIL import Image

from bridgelib.core.batches import map_in_threads
from bridgelib.core.images import ImageSource, UnreadableImage, load_image

_DECODED_SIDE, GREY_SIDE, COLOUR_SIDE = 128, 12, 4
_GREY_VALUES = GREY_SIDE**2
_LEAF, _TREES, _NEIGHBOURS, _AT_ONCE = 256, 8, 3, 4096
# Differences are in levels of 255, or as shares of the picture's contrast. docs/data.md says how they were set.
_NEAR_LEVELS, _NEAR_SHARE = 2.0, 0.08
_MOST_SHARE, _MOST_TINT = 0.4, 4.0
_MOST_LOCAL_LEVELS, _MOST_LOCAL_LEVELS_IF_RESIZED = 24, 80  # Resizing without a filter moves edges.
_LEAST_DETAIL_SIDE, _MOST_DETAIL_SIDE = 8, 96


def thumbnail(source: ImageSource) -> bytes:
    """The image is decoded to its end, so this also finds a file that is cut off."""
    small = load_image(source, _DECODED_SIDE).resize((GREY_SIDE, GREY_SIDE), Image.Resampling.BILINEAR)
    return small.convert("L").tobytes() + small.reduce(GREY_SIDE // COLOUR_SIDE).tobytes()


def thumbnail_or_reason(path: str) -> bytes | str:
    """Or why there is none."""
    try:
        return thumbnail(path)
    except UnreadableImage as error:
        return error.reason


def group_copies(paths: Sequence[str], thumbnails: Sequence[bytes]) -> list[int]:
    """For each image, the index of the first that shows the same photo."""
    if not paths:
        return []
    # Small whole numbers keep every sum exact in float32, so all machines find the same pairs.
    points = (np.frombuffer(b"".join(thumbnails), np.uint8).reshape(len(paths), -1) ^ 0x80).view(np.int8)
    firsts, compared, load = list(range(len(paths))), set[tuple[int, int]](), lru_cache(64)(_for_comparing)

    def first(image: int) -> int:
        while firsts[image] != image:
            firsts[image] = image = firsts[firsts[image]]
        return image

    def same(pair: tuple[int, int]) -> bool:
        return _same_photo(*zip(*(load(paths[image]) for image in pair), strict=True))

    # A photo with many copies fills its own list of neighbours, so the groups that were found are searched again.
    members, fresh = np.arange(len(paths)), set(firsts)
    while fresh:
        near = {(int(members[one]), int(members[other])) for one, other in _near_pairs(points[members])}
        pairs = sorted(pair for pair in near - compared if fresh.intersection(pair))
        compared.update(pairs)
        merged = []
        for pair, alike in zip(pairs, map_in_threads(same, pairs, "Comparing similar images", "pair"), strict=True):
            if alike:
                low, high = sorted(map(first, pair))
                firsts[high] = low
                merged.append(low)
        fresh = set(map(first, merged))
        members = np.array(sorted({first(image) for pair in near for image in pair}), int)
    return [first(image) for image in range(len(paths))]


def about_copies(found: dict[str, Any]) -> str:
    """The counts that a corpus keeps, in words."""
    counted = (
        f"{found['files']:,} files are copies of {found['photos']:,} photos."
        if found["photos"]
        else "No file is a copy of another."
    )
    if not found["grouped"]:
        return (
            f"{counted} data.group_copies is false, so {found['across_splits']:,} photos are in more than one split. "
            "Scores on those say less about new photos."
        )
    if found["across_splits"]:
        return (
            f"{counted} {found['across_splits']:,} photos were given in several splits, and stay in the held-out one."
        )
    return counted + " A photo's copies are all in one split." * bool(found["photos"])


def _near_pairs(points: np.ndarray) -> set[tuple[int, int]]:
    """Each point with its nearest few, if they are near enough to be copies."""
    reach = np.concatenate([_reach(part) for part in np.array_split(points, 1 + len(points) // _AT_ONCE)])
    best = np.full((len(points), _NEIGHBOURS), np.inf, np.float32)
    neighbours, generator = np.full(best.shape, -1), np.random.default_rng(0)
    for _ in range(_TREES if len(points) > _LEAF else 1):
        for leaf in _leaves(points, np.arange(len(points)), generator):
            own = points[leaf].astype(np.float32)
            norms = (own**2).sum(1)
            distances = norms[:, None] + norms - 2 * own @ own.T
            np.fill_diagonal(distances, np.inf)
            rows = (distances.min(1, initial=np.inf) <= reach[leaf]).nonzero()[0]
            images, distances = leaf[rows], distances[rows]
            distances[(distances > reach[images, None]) | (neighbours[images, :, None] == leaf).any(1)] = np.inf
            both = np.hstack([best[images], distances])
            nearest = both.argsort(1, kind="stable")[:, :_NEIGHBOURS]
            named = np.hstack([neighbours[images], np.broadcast_to(leaf, distances.shape)])
            best[images], neighbours[images] = (np.take_along_axis(one, nearest, 1) for one in (both, named))
    ones, places = np.isfinite(best).nonzero()
    return {(min(pair), max(pair)) for pair in zip(ones.tolist(), neighbours[ones, places].tolist(), strict=True)}


def _reach(points: np.ndarray) -> np.ndarray:
    """The squared distance within which each point's copies lie."""
    return (points.shape[1] * (_NEAR_LEVELS + _NEAR_SHARE * points[:, :_GREY_VALUES].std(1)) ** 2).round()


def _leaves(points: np.ndarray, members: np.ndarray, generator: np.random.Generator) -> Iterator[np.ndarray]:
    """Halve the points again and again, along the line between two of them. Near points seldom part."""
    if len(members) <= _LEAF:
        yield members
        return
    one, other = points[generator.choice(members, 2, replace=False)].astype(np.float32)
    parts = np.array_split(members, 1 + len(members) // _AT_ONCE)
    order = members[np.concatenate([points[part] @ (one - other) for part in parts]).argsort(kind="stable")]
    # A cut at a random place, so that the trees do not all cut through one crowd.
    for part in np.split(order, [int(len(order) * generator.uniform(0.3, 0.7))]):
        yield from _leaves(points, part, generator)


def _for_comparing(path: str) -> tuple[Image.Image, tuple[int, int]]:
    """The picture at a size that is cheap to keep, and the size at which it was decoded."""
    image, side = load_image(path, 4 * _MOST_DETAIL_SIDE), 8 * _MOST_DETAIL_SIDE
    return image.resize((min(image.width, side), min(image.height, side)), Image.Resampling.BILINEAR), image.size


def _same_photo(images: Sequence[Image.Image], sizes: Sequence[tuple[int, int]]) -> bool:
    """At half the smaller one's size, where little is left of the way in which a copy was resized or compressed."""
    width, height = (
        max(min(*sides, _LEAST_DETAIL_SIDE), min(min(sides) // 2, _MOST_DETAIL_SIDE))
        for sides in zip(*sizes, strict=True)
    )
    small = [image.resize((width, height), Image.Resampling.BILINEAR) for image in images]
    tint = np.abs(np.subtract(*(np.asarray(image).mean((0, 1)) for image in small))).max()
    greys = [np.asarray(image.convert("L"), float) for image in small]
    difference, contrast = greys[0] - greys[1], max(grey.std() for grey in greys) + 1e-9
    # The largest difference and the overall one share a budget.
    local = np.abs(difference).max() / (_MOST_LOCAL_LEVELS if sizes[0] == sizes[1] else _MOST_LOCAL_LEVELS_IF_RESIZED)
    overall = np.sqrt((difference**2).mean()) / contrast / _MOST_SHARE
    return bool(tint <= _MOST_TINT and local + overall <= 1)
