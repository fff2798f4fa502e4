"""Encode each image once, however often the corpus changes or a run dies."""

import hashlib
import logging
import os
import shutil
from collections.abc import Container, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

from bridgelib.backbones.encoder.cost import encoding_cost
from bridgelib.backbones.encoder.spec import Encoded, EncoderSpec
from bridgelib.backbones.encoder.vision import VisionEncoder
from bridgelib.backbones.presets import is_usual_encoder
from bridgelib.core.distributed import Ranks
from bridgelib.core.errors import BridgeError
from bridgelib.core.formats import digest, file_digest, replacing, write_bytes
from bridgelib.core.progress import progress
from bridgelib.core.runtime import Runtime
from bridgelib.core.speed import in_words, operations_a_second
from bridgelib.data.features.shard import CACHED_FOOTERS, Shard, shard_bytes
from bridgelib.data.features.store import FeatureStore

logger = logging.getLogger(__name__)
_MEAN_SHARD_IMAGES, _MOST_SHARD_IMAGES = 64, 128


def extract(
    images: Mapping[str, Path], spec: EncoderSpec, runtime: Runtime, folder: Path, pool: Path, *, patches: bool
) -> int:
    """Write a store of `images`, given by SHA-256, into `folder`. Returns how many had to be encoded.

    Every shard is also linked into `pool`, under its MD5, where later calls find its images.
    """
    pool /= pool_key(spec, runtime, patches=patches)
    ranks = runtime.ranks
    own = _share(_shard_members(sorted(images)), ranks)
    known = _pooled_images(pool, {image for members in own for image in members})
    new = [image for members in own for image in members if image not in known]
    all_new = sum(ranks.all_gather(len(new)))
    if ranks.is_main:
        _require_room(folder, len(images), all_new, spec, patches)
        if new:
            seconds = len(new) * encoding_cost(spec, runtime) / operations_a_second(runtime)
            logger.info("Encoding them takes %s.", in_words(seconds))
    sources = (_unchanged_bytes(images[image], image) for image in new)
    encoded: Iterator[Encoded] = iter(())
    if new:
        encoder = VisionEncoder(spec, runtime)
        if not is_usual_encoder(spec.backbone):  # The tests check that one, and importing transformers takes seconds.
            encoder.check_against_stock()
        encoded = encoder.encode(sources, steady=True)

    shards: list[Future[dict[str, Any]]] = []
    pooled = lru_cache(CACHED_FOOTERS)(Shard)
    with progress("Encoding images", "image", total=len(new)) as bar, ThreadPoolExecutor(1) as writer:
        for members in own:
            features = {}
            for image in members:
                if image in known:
                    path, row = known[image]
                    features[image] = pooled(path).image(row)
                else:
                    features[image] = next(encoded)
                    bar.update()
            if shards:  # One shard is written while the next is encoded. More would pile up in memory.
                shards[-1].result()
            shards.append(writer.submit(_write_shard, features, folder, pool, patches))
    everyones = sorted(chain(*ranks.all_gather([one.result() for one in shards])), key=lambda shard: shard["file"])
    if ranks.is_main:
        FeatureStore.describe(folder, spec, runtime.precision, everyones)
    return all_new


def pool_key(spec: EncoderSpec, runtime: Runtime, *, patches: bool) -> str:
    """The pool's folder for features of this kind."""
    return digest([asdict(spec), patches, runtime.precision, runtime.device.type])[:16]


def _write_shard(features: Mapping[str, Encoded], folder: Path, pool: Path, patches: bool) -> dict[str, Any]:
    content, name = shard_bytes(features, patches=patches), f"part-{min(features)[:16]}.parquet"
    md5 = hashlib.md5(content, usedforsecurity=False).hexdigest()
    write_bytes(folder / name, content)
    if not (pool / f"{md5}.parquet").exists():
        _link(folder / name, pool / f"{md5}.parquet")
    return {"file": name, "rows": len(features), "md5": md5}


def _share(shards: Iterable[list[str]], ranks: Ranks) -> list[list[str]]:
    """Shards differ in size, so each goes to the rank that has the fewest images so far."""
    loads, own = [0] * ranks.world_size, []
    for members in shards:
        lightest = loads.index(min(loads))
        loads[lightest] += len(members)
        if lightest == ranks.rank:
            own.append(members)
    return own


def _shard_members(hashes: list[str]) -> Iterator[list[str]]:
    """An image's own hash decides whether a shard ends at it, so a new image changes one shard, not all later ones."""
    members: list[str] = []
    for image in hashes:
        members.append(image)
        if int(image[-8:], 16) % _MEAN_SHARD_IMAGES == 0 or len(members) == _MOST_SHARD_IMAGES or image == hashes[-1]:
            yield members
            members = []


def _pooled_images(pool: Path, wanted: Container[str]) -> dict[str, tuple[Path, int]]:
    """The shard and row of each wanted image that is in the pool, intact."""
    known: dict[str, tuple[Path, int]] = {}
    for path in sorted(pool.glob("*.parquet")):
        try:
            rows = {image: (path, row) for row, image in enumerate(Shard(path).hashes()) if image in wanted}
            if any(image not in known for image in rows):
                if file_digest(path, "md5") != path.stem:
                    raise ValueError("damaged")
                known |= rows
        except OSError, ValueError:
            path.unlink(missing_ok=True)
    return known


def _link(source: Path, name: Path) -> None:
    with replacing(name) as scratch:
        try:
            os.link(source, scratch)
        except OSError:  # another file system, or one without hard links
            shutil.copyfile(source, scratch)


def _unchanged_bytes(path: Path, image: str) -> bytes:
    content = path.read_bytes()
    if hashlib.sha256(content).hexdigest() != image:
        raise BridgeError(f"{path.resolve()} has changed since the data was prepared. Run `dvc repro` again.")
    return content


def _require_room(folder: Path, images: int, new: int, spec: EncoderSpec, patches: bool) -> None:
    size = images * spec.width * (4 + 2 * spec.max_patches * patches)
    logger.info("Writing up to %.2f GB of features for %d images, %d of them new.", size / 1e9, images, new)
    folder.mkdir(parents=True, exist_ok=True)
    # The new images' features are written twice: here, and into DVC's cache.
    needed, free = size * (1 + new / images), shutil.disk_usage(folder).free
    if needed > free:
        raise BridgeError(
            f"The features need {needed / 1e9:.2f} GB, cached copy included, and the disk has {free / 1e9:.2f} GB "
            "free. Make room, or set data.limit."
        )
