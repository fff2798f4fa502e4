"""A classifier's bundle, read and written without torch."""

from dataclasses import asdict
from pathlib import Path

from bridgelib.adapter.anchors import Anchors
from bridgelib.adapter.structured import StructuredAdapter
from bridgelib.backbones.encoder.spec import EncoderSpec
from bridgelib.inference.bundle import ADAPTER_FILE, ANCHORS_FILE, CLASSIFIER, MANIFEST, read_manifest


def write_classifier(folder: Path, adapter: StructuredAdapter, anchors: Anchors, encoder: EncoderSpec) -> None:
    adapter.save(folder / ADAPTER_FILE)
    anchors.save(folder / ANCHORS_FILE)
    CLASSIFIER.save_json(folder / MANIFEST, {"encoder": asdict(encoder)})


def read_classifier(folder: Path) -> tuple[StructuredAdapter, Anchors, EncoderSpec]:
    encoder = EncoderSpec.from_fields(read_manifest(CLASSIFIER, folder)["encoder"])
    return StructuredAdapter.load(folder / ADAPTER_FILE), Anchors.load(folder / ANCHORS_FILE), encoder
