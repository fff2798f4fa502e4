"""Make a bundle of a captioner's trained weights, without torch."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from bridgelib.backbones.pinning import Backbone
from bridgelib.captioning.files import needs_question
from bridgelib.captioning.settings import DecodeSettings
from bridgelib.core.formats import write_bytes
from bridgelib.data.corpus import Corpus
from bridgelib.inference.bundle import CAPTIONER, CARD, MANIFEST
from bridgelib.inference.card import card_text
from bridgelib.inference.start import BUNDLE, Start
from bridgelib.inference.training_images import write_captioner_fingerprints


@dataclass(frozen=True)
class Training:
    """How the weights came about."""

    corpus: Corpus
    start: Start
    parent: Path  # the start's folder, if it is a bundle
    settings: Mapping[str, Any]
    curves: Mapping[str, Sequence[Sequence[float]]]
    in_project: bool = True


def write_manifest(folder: Path, encoder: Backbone, lm: Backbone, decode: DecodeSettings, *, low: bool) -> None:
    search = {name: value for name, value in asdict(decode).items() if name != "batch_size"}  # the machine's matter
    CAPTIONER.save_json(folder / MANIFEST, {"encoder": asdict(encoder), "lm": asdict(lm), "decode": search, "low": low})


def write_history(folder: Path, encoder: Backbone, lm: Backbone, training: Training) -> None:
    """The model card, and the fingerprints of the training images."""
    start = training.start
    write_captioner_fingerprints(folder, training.corpus, training.parent if start.kind == BUNDLE else None)
    validations = training.curves.get("lora_val_loss") or training.curves.get("val_loss")
    card = card_text(
        CAPTIONER,
        {"encoder": encoder, "language model": lm},
        training.corpus,
        training.settings,
        {"val_loss": min(loss for _, loss in validations)} if validations else {},
        in_project=training.in_project,
        parent=None if start.is_fresh else f"`{start.id}` at `{start.revision}`",
        needs_question=needs_question(folder),
    )
    write_bytes(folder / CARD, card.encode())
