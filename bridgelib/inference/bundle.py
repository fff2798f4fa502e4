"""A bundle: a folder of safetensors and JSON with a model card, which needs nothing else from its project."""

from pathlib import Path
from typing import Any

from bridgelib.backbones.pinning import Backbone
from bridgelib.core.errors import BridgeError
from bridgelib.core.formats import Format

MANIFEST, CARD = "bundle.json", "README.md"
ADAPTER_FILE, ANCHORS_FILE = "adapter.safetensors", "anchors.safetensors"
HEAD_FILE = "head.safetensors"
CAPTIONER = Format("captioner", 2, migrations={1: lambda fields: fields})  # Version 1 has fewer settings in `decode`.
CLASSIFIER = Format("classifier", 2, migrations={1: lambda fields: fields | {"head": False}})


def read_manifest(kind: Format, folder: Path) -> dict[str, Any]:
    if not (folder / MANIFEST).is_file():
        raise BridgeError(
            f"{folder} is not a {kind.name} bundle: it has no {MANIFEST}. "
            f"`dvc repro` writes one to data/models/{kind.name}."
        )
    return kind.load_json(folder / MANIFEST)


def kind_of(folder: Path) -> Format:
    kind = CLASSIFIER if (folder / ADAPTER_FILE).exists() else CAPTIONER
    read_manifest(kind, folder)
    return kind


def frozen_models(folder: Path) -> dict[str, Backbone]:
    """A bundle's `encoder`, and a captioner's `lm`."""
    manifest = read_manifest(kind := kind_of(folder), folder)
    if kind == CLASSIFIER:
        return {"encoder": Backbone(**manifest["encoder"]["backbone"])}
    return {role: Backbone(**manifest[role]) for role in ("encoder", "lm")}
