"""A bundle: a folder of safetensors and JSON with a model card, which needs nothing else from its project."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from bridgelib.backbones.pinning import Backbone
from bridgelib.captioning.files import PROMPT_FILE, PROMPT_FORMAT
from bridgelib.core.errors import BridgeError
from bridgelib.core.formats import Format

MANIFEST, CARD = "bundle.json", "README.md"
ADAPTER_FILE, ANCHORS_FILE = "adapter.safetensors", "anchors.safetensors"
HEAD_FILE = "head.safetensors"
CAPTIONER = Format("captioner", 1)
CLASSIFIER = Format("classifier", 2, migrations={1: lambda fields: fields | {"head": False}})


def read_manifest(kind: Format, folder: Path) -> dict[str, Any]:
    if not (folder / MANIFEST).is_file():
        raise BridgeError(
            f"{folder} is not a {kind.name} bundle: it has no {MANIFEST}. "
            f"`dvc repro` writes one to data/models/{kind.name}."
        )
    return kind.load_json(folder / MANIFEST)


def write_captioner_manifest(folder: Path, encoder: Backbone, lm: Backbone, decode: Any, *, low: bool) -> None:
    """This makes a bundle of a folder that holds a trained model's weights. `decode` is its DecodeSettings."""
    search = {name: value for name, value in asdict(decode).items() if name != "batch_size"}  # the machine's matter
    CAPTIONER.save_json(folder / MANIFEST, {"encoder": asdict(encoder), "lm": asdict(lm), "decode": search, "low": low})


def needs_question(folder: Path) -> bool:
    """Whether a captioner was trained on questions alone."""
    return PROMPT_FORMAT.load_arrays(folder / PROMPT_FILE)[1]["knows_captions"] is False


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
