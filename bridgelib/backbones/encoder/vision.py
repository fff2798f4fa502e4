"""A SigLIP vision tower, fixed-resolution or NaFlex, alone or from a vision-language model."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import chain, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from bridgelib.backbones.encoder.blocks import Block, PoolingHead, mean_of_patches
from bridgelib.backbones.encoder.patches import cut_patches
from bridgelib.backbones.encoder.spec import Encoded, EncoderSpec, is_naflex
from bridgelib.backbones.encoder.stock import stock_output, stock_tower
from bridgelib.backbones.families import family_of
from bridgelib.core.attention import additive_mask
from bridgelib.core.batches import in_batches
from bridgelib.core.errors import BridgeError
from bridgelib.core.images import ImageSource
from bridgelib.core.linear import FrozenLinear
from bridgelib.core.runtime import Runtime

# Patches in a batch. On a CPU, more would push the activations out of its cache. A GPU takes this many a gigabyte.
_BATCH_PATCHES, _MOST_GIGABYTES = 1600, 32
_LEAST_COSINE_TO_STOCK = 0.99


class VisionEncoder:
    def __init__(self, spec: EncoderSpec, runtime: Runtime) -> None:
        self.spec, self.device, self._dtype = spec, runtime.device, runtime.dtype
        room = 1 if self.device.type == "cpu" else min(runtime.memory >> 30, _MOST_GIGABYTES)
        self.batch_size = max(1, room * _BATCH_PATCHES // spec.max_patches)
        naflex = is_naflex(spec.backbone)
        stock = stock_tower(spec.backbone).to(self.device)
        self.width: int = stock.config.hidden_size

        embedding = stock.embeddings.patch_embedding
        weight = embedding.weight if naflex else embedding.weight.permute(0, 2, 3, 1).flatten(1)
        self._embed = FrozenLinear(weight, embedding.bias)
        self._position_table = stock.embeddings.position_embedding.weight
        self._positions = cache(self._positions_on_grid)
        self._blocks = [Block(layer, runtime.dtype) for layer in stock.encoder.layers]
        self._norm = stock.post_layernorm
        self._head = mean_of_patches if family_of(spec.backbone) else PoolingHead(stock.head)
        self._check_against(stock, naflex)

    def encode(self, sources: Iterable[ImageSource], *, steady: bool = False) -> Iterator[Encoded]:
        """Each image's features, in order. The next batch is decoded while one is encoded.

        `steady` fills the last batch, so that no image's bits depend on how many came with it.
        """
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            batches = in_batches((pool.submit(cut_patches, source, self.spec) for source in sources), self.batch_size)
            for batch, _decoding in pairwise(chain(batches, [[]])):
                grids = [future.result() for future in batch]
                filler = grids[:1] * (self.batch_size - len(grids)) if steady else []
                yield from self._encode_batch(grids + filler, self.spec.max_patches)[: len(grids)]

    @torch.inference_mode()
    def _encode_batch(self, grids: Sequence[np.ndarray], length: int) -> list[Encoded]:
        counts = [grid.shape[0] * grid.shape[1] for grid in grids]
        length = max(length, *counts)  # Rounding a thin image's sides up can pass the budget.
        stream = self._embed(self._normalised(grids, length))
        for row, grid, count in zip(stream, grids, counts, strict=True):
            row[:count] += self._positions(*grid.shape[:2])
        padding = None
        if self.spec.image_size is None:
            real = torch.arange(length) < torch.tensor(counts)[:, None]
            padding = additive_mask(real[:, None, None], self._dtype).to(self.device)

        chosen = None
        for depth, block in enumerate(self._blocks):
            if depth == self.spec.layer:
                chosen = stream.clone()
            block.add_to(stream, padding)
        final = self._norm(stream)
        if chosen is None:
            chosen = final if self.spec.layer is None else stream
        patches, pooled = chosen.half(), self._head(final, padding)
        if not (patches.abs().amax().isfinite() and pooled.isfinite().all()):
            raise BridgeError(
                f"{self.spec.backbone.id} gave features outside float16's range. Set features.layer=null."
            )
        return [
            Encoded(row[:count].reshape(*grid.shape[:2], -1), summary)
            for row, summary, grid, count in zip(
                patches.cpu().numpy(), pooled.cpu().numpy(), grids, counts, strict=True
            )
        ]

    def _normalised(self, grids: Sequence[np.ndarray], length: int) -> Tensor:
        """[batch, length, values in a patch], padded after each image's own patches."""
        pixels = np.zeros((len(grids), length, 3 * self.spec.patch_size**2), np.uint8)
        for row, grid in zip(pixels, grids, strict=True):
            row[: grid.shape[0] * grid.shape[1]].reshape(grid.shape)[...] = grid
        mean, std = (
            torch.tensor(values * self.spec.patch_size**2, device=self.device) * 255
            for values in (self.spec.mean, self.spec.std)
        )
        return torch.from_numpy(pixels).to(self.device).float().sub_(mean).div_(std)

    def _positions_on_grid(self, rows: int, columns: int) -> Tensor:
        """[rows * columns, width]: the learned square of positions, stretched as NaFlex stretches it."""
        side = round(len(self._position_table) ** 0.5)
        square = self._position_table.T.reshape(1, -1, side, side).cpu()
        stretched = functional.interpolate(square, (rows, columns), mode="bilinear", antialias=True)
        return stretched[0].flatten(1).T.contiguous().to(self.device)

    @torch.inference_mode()
    def _check_against(self, stock: Any, naflex: bool) -> None:
        """Refuse a checkpoint that transformers runs differently from the layers here."""
        side = self.spec.patch_size
        rows, columns = (4, 6) if naflex else (stock.config.image_size // side,) * 2
        grid = (
            np.random.default_rng(0)
            .integers(0, 256, (rows, columns, 1, 1, 3), np.uint8)
            .repeat(side, 2)
            .repeat(side, 3)
        )
        expected = stock_output(stock, self._normalised([grid], rows * columns).reshape(grid.shape))
        (ours,) = self._encode_batch([grid], rows * columns)
        pooled = isinstance(self._head, PoolingHead)
        found, right = (ours.pooled, expected.pooler_output) if pooled else (ours.patches, expected.last_hidden_state)
        cosine = functional.cosine_similarity(torch.from_numpy(found).float().flatten(), right.cpu().flatten(), dim=0)
        if not cosine >= _LEAST_COSINE_TO_STOCK:
            raise BridgeError(
                f"{self.spec.backbone.id} gives other features here than in transformers (cosine {cosine:.3f}). "
                "Try runtime.precision=fp32."
            )
