"""Fit a classifier from files in one call, with no project."""

from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

from bridgelib.adapter.anchors import Anchors
from bridgelib.adapter.dataset import fit_head
from bridgelib.adapter.settings import AdapterSettings, AnchorSettings
from bridgelib.backbones.encoder.settings import FeatureSettings
from bridgelib.backbones.encoder.spec import EncoderSpec
from bridgelib.backbones.encoder.text import TextEncoder
from bridgelib.backbones.presets import BUILT_IN, USUAL_ENCODER, preset_named
from bridgelib.core.runtime import Runtime
from bridgelib.data.corpus import image_paths
from bridgelib.data.features.extraction import extract
from bridgelib.data.features.store import FeatureStore
from bridgelib.data.prepare import prepare
from bridgelib.data.record import Reading
from bridgelib.data.settings import DataSettings
from bridgelib.data.sources import read_source
from bridgelib.data.splits import HELD_OUT
from bridgelib.inference.bundle import CLASSIFIER
from bridgelib.inference.card import card_text
from bridgelib.inference.classifier_files import ClassifierBundle
from bridgelib.inference.training_images import classifier_fingerprints


def fit_bundle(
    data: DataSettings, names: AnchorSettings, encoder: str | None, runtime: Runtime, seed: int
) -> ClassifierBundle:
    """Nothing is scored, so every image trains, but for those that the data itself holds out."""
    with TemporaryDirectory(prefix="bridgelib-") as folder:
        scratch = Path(folder)
        source = read_source(Path(str(data.classes)), Reading("classes", data, scratch / "unpacked"))
        corpus = prepare(source, scored=False).corpus
        backbone = preset_named(BUILT_IN, "encoder", encoder or USUAL_ENCODER).pin()
        spec, images = (
            EncoderSpec.of(backbone, FeatureSettings()),
            [own for own in corpus.images if own.split not in HELD_OUT],
        )
        paths = image_paths(images, Path(source.root), source.pool_paths())
        extract(paths, spec, runtime, scratch / "features", scratch / "shards", patches=False)
        anchors = Anchors.of(corpus.notes["names"], names.templates, backbone, TextEncoder(backbone, runtime).encode)
        head = fit_head(corpus, FeatureStore(scratch / "features"), anchors, AdapterSettings(), seed)
    card = card_text(
        CLASSIFIER, {"encoder": backbone}, corpus, {"anchors": asdict(names), "seed": seed}, {}, in_project=False
    )
    return ClassifierBundle(head, anchors, spec, card, classifier_fingerprints(corpus, head.settings.shots, seed))
