"""Bundle the trained captioner. This comes before its evaluation, which therefore cannot cost it."""

import shutil
from dataclasses import dataclass

from bridgelib.backbones.encoder.spec import EncoderSpec
from bridgelib.backbones.pinning import Backbone
from bridgelib.captioning.settings import AlignSettings, ConnectorSettings, DecodeSettings, LoraSettings, TrainSettings
from bridgelib.data.corpus import Corpus
from bridgelib.inference.captioner_files import Training, write_history, write_manifest
from bridgelib.inference.start import Start
from bridgelib.pipeline import paths
from bridgelib.pipeline.stage import Job, stage
from bridgelib.pipeline.start import bundle_folder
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
    encoder, lm = EncoderSpec.load(paths.CAPTION_ENCODER).backbone, Backbone.load(paths.LM)
    corpus, curves = Corpus.load(paths.CAPTION_CORPUS), load_curves(paths.TRAIN_CURVE, paths.LORA_CURVE)
    shutil.copytree(paths.TUNED, paths.CAPTIONER)
    write_manifest(paths.CAPTIONER, encoder, lm, settings.decode, low=settings.connector.low)
    training = Training(corpus, Start.load(paths.START), bundle_folder(settings.init), job.params, curves)
    write_history(paths.CAPTIONER, encoder, lm, training)


if __name__ == "__main__":
    main()
