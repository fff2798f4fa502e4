"""A SigLIP vision tower, fixed-resolution or NaFlex, alone or from a vision-language model."""

import math
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from itertools import batched, chain, pairwise

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from bridgelib.backbones.encoder.blocks import Block, PoolingHead, layer_norm, mean_of_patches
from bridgelib.backbones.encoder.patches import cut_patches
from bridgelib.backbones.encoder.spec import Encoded, EncoderSpec, is_naflex
from bridgelib.backbones.encoder.stock import stock_output, stock_tower
from bridgelib.backbones.encoder.weights import Weights
from bridgelib.backbones.families import family_of
from bridgelib.core.attention import additive_mask
from bridgelib.core.errors import BridgeError
from bridgelib.core.images import ImageSource
from bridgelib.core.linear import FrozenLinear
from bridgelib.core.runtime import Runtime
from bridgelib.core.workers import side_by_side, worker_count

# Patches in a batch. On a CPU, more would push the activations out of its cache. A GPU takes this many a gigabyte.
_BATCH_PATCHES, _MOST_GIGABYTES = 1600, 32
_LEAST_COSINE_TO_STOCK = 0.98
_LAYERS_BEFORE_INT8 = 1  # Rounding in the first layer does as much harm as in all the others.
_SAMPLE_SIDE = 14


class VisionEncoder:
    def __init__(self, spec: EncoderSpec, runtime: Runtime) -> None:
        self.spec, self.device, self._dtype = spec, runtime.device, runtime.dtype
        room = 1 if self.device.type == "cpu" else min(runtime.memory >> 30, _MOST_GIGABYTES)
        self.batch_size = max(1, room * _BATCH_PATCHES // spec.max_patches)
        weights = Weights.of(spec.backbone, "vision", self.device)
        weight, bias = weights.pair("embeddings.patch_embedding")
        self._embed = FrozenLinear(weight.permute(0, 2, 3, 1).flatten(1) if weight.ndim == 4 else weight, bias)
        self.width = len(weight)
        self._position_table = weights["embeddings.position_embedding.weight"]
        self._positions = cache(self._positions_on_grid)
        layers = weights.layers()
        self._blocks = self._in_int8(layers) if runtime.int8 else [Block(layer, self._dtype) for layer in layers]
        self._norm = layer_norm(weights, "post_layernorm")
        self._head = mean_of_patches if family_of(spec.backbone) else PoolingHead(weights / "head")

    def encode(self, sources: Iterable[ImageSource], *, steady: bool = False) -> Iterator[Encoded]:
        """Each image's features, in order. The next batch is decoded while one is encoded.

        `steady` fills the last batch, so that no image's bits depend on how many came with it.
        """

        def encoded(batch: Sequence[Future[np.ndarray]]) -> list[Encoded]:
            grids = [future.result() for future in batch]
            filler = grids[:1] * (size - len(grids)) if steady else []
            return self._encode_batch(grids + filler, self.spec.max_patches)[: len(grids)]

        size = max(1, self.batch_size // worker_count(self.device))
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            batches = batched((pool.submit(cut_patches, source, self.spec) for source in sources), size)
            ahead = (batch for batch, _decoding in pairwise(chain(batches, [()])))
            yield from chain.from_iterable(side_by_side(encoded, ahead, self.device))

    @torch.inference_mode()
    def _encode_batch(self, grids: Sequence[np.ndarray], length: int) -> list[Encoded]:
        counts = [grid.shape[0] * grid.shape[1] for grid in grids]
        length = max(length, *counts)  # Rounding a thin image's sides up can pass the budget.
        stream, padding = self._embedded(grids, length), None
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

    def _embedded(self, grids: Sequence[np.ndarray], length: int) -> Tensor:
        stream = self._embed(self._normalised(grids, length))
        for row, grid in zip(stream, grids, strict=True):
            positions = self._positions(*grid.shape[:2])
            row[: len(positions)] += positions
        return stream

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

    @torch.no_grad()
    def _in_int8(self, layers: Sequence[Weights]) -> list[Block]:
        """They are calibrated on a made-up picture, so that an image's features depend on no other image."""
        stream = self._embedded([self._blotches(_SAMPLE_SIDE, _SAMPLE_SIDE)], _SAMPLE_SIDE**2)
        blocks = []
        for depth, layer in enumerate(layers):
            blocks.append(Block(layer, self._dtype, None if depth < _LAYERS_BEFORE_INT8 else stream))
            blocks[-1].add_to(stream, None)
        return blocks

    def _blotches(self, rows: int, columns: int) -> np.ndarray:
        """The patches of a picture that has detail at every scale, as a photo has."""
        side, draw = self.spec.patch_size, np.random.default_rng(0).integers
        layers = (Image.fromarray(draw(0, 256, (size, size, 3), np.uint8)) for size in (2, 5, 14, 56))
        pixels = sum(np.asarray(layer.resize((columns * side, rows * side))) / 2 - 32 for layer in layers)
        return np.clip(pixels, 0, 255).astype(np.uint8).reshape(rows, side, columns, side, 3).swapaxes(1, 2)

    @torch.inference_mode()
    def check_against_stock(self) -> None:
        """Refuse a checkpoint that transformers runs differently from the layers here."""
        stock = stock_tower(self.spec.backbone)
        rows, columns = (4, 6) if is_naflex(self.spec.backbone) else (math.isqrt(self.spec.max_patches),) * 2
        grid = self._blotches(rows, columns)
        expected = stock_output(stock, self._normalised([grid], rows * columns).reshape(grid.shape).cpu())
        (ours,) = self._encode_batch([grid], rows * columns)
        pooled = isinstance(self._head, PoolingHead)
        found, right = (ours.pooled, expected.pooler_output) if pooled else (ours.patches, expected.last_hidden_state)
        cosine = functional.cosine_similarity(torch.from_numpy(found).float().flatten(), right.flatten(), dim=0)
        if not cosine >= _LEAST_COSINE_TO_STOCK:
            raise BridgeError(
                f"{self.spec.backbone.id} gives other features here than in transformers (cosine {cosine:.3f}). "
                "Set runtime.precision to bf16 or fp32."
            )
