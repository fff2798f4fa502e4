"""Bundle the trained captioner. This comes before its evaluation, which therefore cannot cost it."""

import shutil
from dataclasses import dataclass

from bridgelib.backbones.pinning import Backbone
from bridgelib.captioning.settings import AlignSettings, ConnectorSettings, DecodeSettings, LoraSettings, TrainSettings
from bridgelib.data.corpus import Corpus
from bridgelib.inference.bundle import CAPTIONER, write_captioner_manifest
from bridgelib.inference.card import write_card
from bridgelib.pipeline import paths
from bridgelib.pipeline.stage import Job, stage
from bridgelib.report.results import CURVE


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
    encoder, lm = Backbone.load(paths.ENCODER), Backbone.load(paths.LM)
    shutil.copytree(paths.TUNED, paths.CAPTIONER)
    write_captioner_manifest(paths.CAPTIONER, encoder, lm, settings.decode, low=settings.connector.low)
    validations = (
        CURVE.load_json(paths.LORA_CURVE).get("lora_val_loss") or CURVE.load_json(paths.TRAIN_CURVE)["val_loss"]
    )
    scores, backbones = {"val_loss": min(loss for _, loss in validations)}, {"encoder": encoder, "language model": lm}
    write_card(paths.CAPTIONER, CAPTIONER, backbones, Corpus.load(paths.CAPTION_CORPUS), job.params, scores)


if __name__ == "__main__":
    main()
