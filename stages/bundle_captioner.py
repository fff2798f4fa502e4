"""Bundle the trained captioner. This comes before its evaluation, which therefore cannot cost it."""

import shutil
from dataclasses import dataclass

from bridgelib.backbones.encoder.spec import EncoderSpec
from bridgelib.backbones.pinning import Backbone
from bridgelib.captioning.settings import AlignSettings, ConnectorSettings, DecodeSettings, LoraSettings, TrainSettings
from bridgelib.core.formats import write_bytes
from bridgelib.data.corpus import Corpus
from bridgelib.inference.bundle import CAPTIONER, CARD, needs_question, write_captioner_manifest
from bridgelib.inference.card import card_text
from bridgelib.inference.training_images import write_captioner_fingerprints
from bridgelib.pipeline import paths
from bridgelib.pipeline.stage import Job, stage
from bridgelib.pipeline.start import BUNDLE, Start, bundle_folder
from bridgelib.report.results import load_curves


@dataclass
class Settings:
    decode: DecodeSettings
    connector: ConnectorSettings
    # These are for the model card.
    init: str
    align: AlignSettings
    train: TrainSettings
    lora: LoraSettings


@stage
def main(settings: Settings, job: Job) -> None:
    encoder, lm, start = (
        EncoderSpec.load(paths.CAPTION_ENCODER).backbone,
        Backbone.load(paths.LM),
        Start.load(paths.START),
    )
    shutil.copytree(paths.TUNED, paths.CAPTIONER)
    write_captioner_manifest(paths.CAPTIONER, encoder, lm, settings.decode, low=settings.connector.low)
    corpus, parent = Corpus.load(paths.CAPTION_CORPUS), bundle_folder(settings.init) if start.kind == BUNDLE else None
    write_captioner_fingerprints(paths.CAPTIONER, corpus, parent)
    curves = load_curves(paths.TRAIN_CURVE, paths.LORA_CURVE)
    validations = curves.get("lora_val_loss") or curves.get("val_loss")
    card = card_text(
        CAPTIONER,
        {"encoder": encoder, "language model": lm},
        corpus,
        job.params,
        {"val_loss": min(loss for _, loss in validations)} if validations else {},
        parent=None if start.is_fresh else f"`{start.id}` at `{start.revision}`",
        needs_question=needs_question(paths.CAPTIONER),
    )
    write_bytes(paths.CAPTIONER / CARD, card.encode())


if __name__ == "__main__":
    main()
