"""Write a classifier as one ONNX file: the vision tower, the head and the labels."""

import json
import logging
import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from bridgelib.adapter.head import FewShotHead
from bridgelib.backbones.encoder.patches import cut_patches
from bridgelib.backbones.encoder.stock import stock_tower
from bridgelib.core.errors import BridgeError
from bridgelib.core.formats import replacing
from bridgelib.core.runtime import Runtime
from bridgelib.inference.classifier import Classifier
from bridgelib.inference.classifier_files import ClassifierBundle
from bridgelib.inference.export.tracing import Traced

_LARGEST_FILE = 2**31  # protobuf's limit
_TOLERANCE = 0.01  # of a probability, and of novelty
_TRIAL_SIZES = ((400, 300), (200, 500))


def export_classifier(folder: Path, path: Path) -> None:
    """In fp32. The file is kept only if onnxruntime gives the bundle's own answers from it."""
    if path.exists():
        raise BridgeError(f"{path} exists. Name a new file, such as classifier.onnx.")
    bundle = ClassifierBundle.load(folder)
    with replacing(path) as scratch:
        _write(bundle, scratch)
        _require_same_answers(bundle, scratch)


class _Graph(nn.Module):
    def __init__(self, bundle: ClassifierBundle) -> None:
        super().__init__()
        self.bundle, self.tower = bundle, stock_tower(bundle.encoder.backbone)
        self.tower.set_attn_implementation("eager")

    def forward(self, pixel_values: Tensor) -> tuple[Tensor, ...]:
        tokens = self._embedded(pixel_values)
        for layer in self.tower.encoder.layers:
            tokens = layer(tokens, None)
        rows: Any = Traced(functional.normalize(self.tower.head(self.tower.post_layernorm(tokens)), dim=1))
        model, anchors = self.bundle.model, self.bundle.anchors.vectors
        if not isinstance(model, FewShotHead):  # A bundle from 0.1.0 scores by cosines behind its linear adapter.
            moved = functional.normalize((rows @ model.readers(np.eye(model.dim)).T).tensor, dim=1)
            cosines: Any = moved @ functional.normalize(torch.tensor(anchors).float()).T
            return ((cosines / model.temperature).softmax(1),)
        gaussians = model.taught.gaussians
        logs: Any = model._log_probabilities(rows, anchors[:0])
        novelty: Any = model.taught.novelty.scores(gaussians.position(gaussians.whitening(rows)))
        return logs.tensor.softmax(1), novelty.tensor, novelty.tensor > model.novelty_threshold

    def _embedded(self, pixels: Tensor) -> Tensor:
        embeddings, side = self.tower.embeddings, self.bundle.encoder.patch_size
        if isinstance(layer := embeddings.patch_embedding, nn.Conv2d):
            return embeddings(pixels)
        # transformers' NaFlex reads each image's grid from a tensor's values, which an exporter cannot follow.
        kernel = layer.weight.unflatten(1, (side, side, 3)).permute(0, 3, 1, 2)
        patches, table = (
            functional.conv2d(pixels, kernel, layer.bias, stride=side),
            embeddings.position_embedding.weight,
        )
        count = math.isqrt(len(table))
        down, across = (_stretch(count, size) for size in patches.shape[2:])
        return (patches + down @ table.T.reshape(-1, count, count) @ across.T).flatten(2).mT


def _stretch(count: int, size: int) -> Tensor:
    """[size, count]: torch's antialiased linear interpolation, as a matrix."""
    places = torch.arange(size) + 0.5
    scale = count / (places[-1] + 0.5)
    weights = (1 - (torch.arange(count) + 0.5 - scale * places[:, None]).abs() / scale.clamp(min=1)).relu()
    return weights / weights.sum(1, keepdim=True)


def _write(bundle: ClassifierBundle, path: Path) -> None:
    graph, spec = _Graph(bundle).eval(), bundle.encoder
    if sum(weight.nbytes for weight in graph.parameters()) >= _LARGEST_FILE:
        raise BridgeError(f"{spec.backbone.id} is past the 2 GB that one ONNX file holds. Use `bridgelib pack`.")
    outputs = ["probabilities", "novelty", "unlike_any_shot"][: 3 if isinstance(bundle.model, FewShotHead) else 1]
    size = (spec.image_size,) * 2 if spec.image_size else (4 * spec.patch_size, 6 * spec.patch_size)
    axes = {0: "batch"} if spec.image_size else {0: "batch", 2: "height", 3: "width"}
    for exporter in ("torch.onnx", "onnxscript"):  # Their warnings are about their own workings.
        logging.getLogger(exporter).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        example = (torch.zeros(2, 3, *size),)
        program = torch.onnx.export(graph, example, output_names=outputs, dynamic_shapes=(axes,), verbose=False)
    assert program
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # It holds a stack trace, with this machine's paths.
    program.model.graph.metadata_props.clear()
    keys = ("image_size", "patch_size", "max_patches", "resample", "mean", "std")
    program.model.metadata_props.update(
        labels=json.dumps(bundle.anchors.labels), preprocessing=json.dumps({key: getattr(spec, key) for key in keys})
    )
    program.save(path, external_data=False)


def _require_same_answers(bundle: ClassifierBundle, path: Path) -> None:
    session, spec = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]), bundle.encoder
    classifier, labels = Classifier(bundle, Runtime(torch.device("cpu"), "fp32")), bundle.anchors.labels
    blotches = Image.fromarray(np.random.default_rng(0).integers(0, 256, (5, 5, 3), np.uint8))
    images = [blotches.resize(size) for size in _TRIAL_SIZES]
    for image, ours in zip(images, classifier.classify(images, top_k=len(labels)), strict=True):
        grid = cut_patches(image, spec).swapaxes(1, 2)
        pixels = (grid.reshape(len(grid) * spec.patch_size, -1, 3) / 255 - spec.mean) / np.array(spec.std)
        # The patches leave out a remainder that the file's input has, and does not read.
        pixels = np.pad(pixels, [(0, (spec.image_size or 0) % spec.patch_size)] * 2 + [(0, 0)])
        found = session.run(None, {"pixel_values": pixels.transpose(2, 0, 1)[None].astype(np.float32)})
        scores = dict(ours.top)
        expected = [scores[label] for label in labels] + ([] if ours.novelty is None else [ours.novelty])
        if not np.allclose(np.hstack([own[0] for own in found[:2]]), expected, _TOLERANCE, _TOLERANCE):
            raise BridgeError("onnxruntime gives other answers than this bundle, so no file was written.")
