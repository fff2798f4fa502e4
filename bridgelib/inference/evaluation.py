"""Score a bundle on new data, with the code that scores it in the pipeline."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bridgelib.adapter.anchors import Anchors
from bridgelib.adapter.scoring import score_classifier
from bridgelib.backbones.encoder.spec import EncoderSpec
from bridgelib.backbones.encoder.text import TextEncoder
from bridgelib.backbones.pinning import Backbone
from bridgelib.captioning.evaluation import evaluate_captioner
from bridgelib.core.runtime import Runtime
from bridgelib.data.corpus import image_paths
from bridgelib.data.features.extraction import extract
from bridgelib.data.features.store import FeatureStore
from bridgelib.inference.captioner import load_bundle
from bridgelib.inference.classifier_files import ClassifierBundle
from bridgelib.inference.evaluation_data import EvaluationData

# CIDEr weighs a word by how rare it is among the images, and the others show the model another image or learn from one.
_NEED_TWO_IMAGES = ("cider", "val_loss_wrong_image", "wrong_image_cost", "accuracy_wrong_image", "blind_accuracy")
type Scored = tuple[dict[str, Any], dict[str, Backbone]]  # the results, and the frozen models by their roles


def score_bundle(data: EvaluationData, runtime: Runtime, scratch: Path, *, trust_remote_code: bool = False) -> Scored:
    """The images' features are written into `scratch`."""
    if data.task == "classes":
        return _score_classifier(data, runtime, scratch)
    return _score_captioner(data, runtime, scratch, trust_remote_code)


def _score_captioner(data: EvaluationData, runtime: Runtime, scratch: Path, trust_remote_code: bool) -> Scored:
    model, decode, low = load_bundle(data.bundle, runtime, trust_remote_code=trust_remote_code, stock=False)
    store, mode = _features(data, model.paired.encoder, runtime, scratch), "low" if low else "full"
    results = evaluate_captioner(model, data.corpus, store, decode, mode)
    if len(data.corpus.images) == 1:
        for system in filter(None, (results["systems"][mode], results["answers"])):
            system["metrics"] = {key: value for key, value in system["metrics"].items() if key not in _NEED_TWO_IMAGES}
    return results, {"encoder": store.spec.backbone, "language model": model.lm.backbone}


def _score_classifier(data: EvaluationData, runtime: Runtime, scratch: Path) -> Scored:
    bundle = ClassifierBundle.load(data.bundle)
    anchors = bundle.anchors
    if data.new_classes:
        if bundle.pack:
            bundle.pack.require_text_tower()
        new = Anchors.of(
            data.new_classes, anchors.templates, anchors.encoder, TextEncoder(bundle.encoder.backbone, runtime).encode
        )
        anchors = replace(anchors, vectors=np.vstack([anchors.vectors, new.vectors]), names=anchors.names | new.names)
    store = _features(data, bundle.encoder, runtime, scratch)
    return score_classifier(bundle.model, data.corpus, store, anchors), {"encoder": store.spec.backbone}


def _features(data: EvaluationData, spec: EncoderSpec, runtime: Runtime, scratch: Path) -> FeatureStore:
    paths = image_paths(data.corpus.images, data.images, {})
    extract(paths, spec, runtime, scratch / "features", scratch / "shards", patches=data.task == "captions")
    return FeatureStore(scratch / "features")
