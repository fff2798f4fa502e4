"""Extraction, reading and statistics."""

import os
import random
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from benchmarks.captions import our_training
from benchmarks.case import Bench, Case, Work
from benchmarks.stock import StockVision
from bridgelib.backbones.encoder.spec import Encoded
from bridgelib.backbones.encoder.vision import VisionEncoder
from bridgelib.captioning.connectors.grid import pixel_shuffle
from bridgelib.captioning.connectors.start import portal_map
from bridgelib.captioning.settings import StatisticsSettings
from bridgelib.captioning.statistics.vision import vision_spectrum
from bridgelib.core.formats import file_digest
from bridgelib.core.runtime import take_over_process
from bridgelib.data.features.extraction import extract
from bridgelib.data.features.shard import shard_bytes
from bridgelib.data.features.store import FeatureStore

_STOCK_BATCH = 8
_TOWER_FLOP = 2 * 196 * 12 * 12 * 768**2  # an image through the base tower's twelve layers
_LARGE_IMAGES, _LARGE_SIDE, _RANK = 2000, 24, 512


def _to_parquet(bench: Bench, encode: Callable[[Sequence[Path]], tuple[np.ndarray, np.ndarray]]) -> Work:
    paths = list(bench.images(max(128, bench.few(128))).values())

    def run() -> None:
        with tempfile.TemporaryDirectory() as scratch:
            for number, batch in enumerate(batched(paths, _STOCK_BATCH)):
                patches, pooled = encode(batch)
                table = pa.table({"patches": [row.tobytes() for row in patches], "pooled": list(pooled)})
                pq.write_table(table, Path(scratch, f"{number}.parquet"), compression="none")

    encode(paths[:_STOCK_BATCH])
    return Work(run, len(paths))


def stock_extraction(bench: Bench) -> Work:
    stock = StockVision(bench)

    def encode(paths: Sequence[Path]) -> tuple[np.ndarray, np.ndarray]:
        output = stock(paths)
        return output.last_hidden_state.half().cpu().numpy(), output.pooler_output.float().cpu().numpy()

    return _to_parquet(bench, encode)


def openvino_extraction(bench: Bench) -> Work:
    import openvino

    stock = StockVision(bench)
    example = stock.inputs(list(bench.images(_STOCK_BATCH).values())).pixel_values
    model = openvino.convert_model(torch.export.export(stock.tower.float().cpu(), (example,)))
    compiled = openvino.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "bf16"})

    def encode(paths: Sequence[Path]) -> tuple[np.ndarray, np.ndarray]:
        output = compiled(stock.inputs(paths).pixel_values.numpy())
        return output[0].astype(np.float16), output[1]

    return _to_parquet(bench, encode)


def our_extraction(bench: Bench) -> Work:
    """Loading the encoder's weights is timed too."""
    runtime, images = take_over_process(bench.settings), bench.images(max(512, bench.few(512)))
    VisionEncoder(bench.encoder, runtime)

    def run() -> None:
        with tempfile.TemporaryDirectory() as scratch:
            extract(images, bench.encoder, runtime, Path(scratch, "store"), Path(scratch, "pool"), patches=True)

    return Work(run, len(images), _TOWER_FLOP * len(images))


def _large_store(bench: Bench) -> tuple[FeatureStore, list[str]]:
    """Images of 576 patches, each a random draw of real patches: the arithmetic is the same as on real grids."""
    folder, names = bench.folder / "large", [f"{number:064x}" for number in range(_LARGE_IMAGES)]
    if not folder.exists():
        real, generator = FeatureStore(bench.folder / "features"), np.random.default_rng(0)
        patches = np.concatenate([real[image].patches.reshape(-1, 768) for image in bench.encoded])
        folder.mkdir()
        shards: list[dict[str, Any]] = []
        for members in batched(names, 64):
            grids = patches[generator.integers(len(patches), size=(len(members), _LARGE_SIDE, _LARGE_SIDE))]
            images = {
                name: Encoded(grid, grid[0, 0].astype(np.float32)) for name, grid in zip(members, grids, strict=True)
            }
            shards.append({"file": f"{len(shards)}.parquet", "rows": len(members)})
            (path := folder / shards[-1]["file"]).write_bytes(shard_bytes(images, patches=True))
            shards[-1]["md5"] = file_digest(path, "md5")
        FeatureStore.describe(folder, bench.encoder, "bf16", shards)
    return FeatureStore(folder), names


def stacked_pca(bench: Bench) -> Work:
    store, names = _large_store(bench)

    def run() -> None:
        tokens = torch.cat([torch.tensor(pixel_shuffle(store[name].patches, 2)).flatten(0, 1) for name in names])
        torch.pca_lowrank(tokens.float(), q=_RANK)

    return Work(run, len(names))


def our_statistics(bench: Bench) -> Work:
    store, names = _large_store(bench)

    def run() -> None:
        spectrum = vision_spectrum(store, names, 2, StatisticsSettings(len(names), _RANK))
        portal_map(spectrum, spectrum)

    return Work(run, len(names))


def shuffled_reading(bench: Bench) -> Work:
    """As in a store far larger than memory: each image's footer and features come from the disk."""
    folder, names = bench.folder / "features", random.Random(0).sample(list(bench.encoded), len(bench.encoded))
    stores = [FeatureStore(folder) for _ in names]
    os.sync()

    def run() -> None:
        for store, name in zip(stores, names, strict=True):
            for shard in folder.glob("part-*") if sys.platform == "linux" else ():
                with shard.open("rb") as file:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            store[name]

    return Work(run, len(names))


CASES = {
    "extract": Case("extraction, files to Parquet", "images", stock_extraction, our_extraction),
    "openvino": Case("extraction, against OpenVINO bf16", "images", openvino_extraction, our_extraction),
    "statistics": Case("statistics and PORTAL, against pca_lowrank", "images", stacked_pca, our_statistics),
    "read": Case(
        "shuffled reading from disk, against our training on one caption",
        "images",
        partial(our_training, each=1),
        shuffled_reading,
    ),
}
