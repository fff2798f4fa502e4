"""Teach the connector to emit the words of its images' captions, without running the language model."""

from dataclasses import dataclass

from bridgelib.backbone import Backbone
from bridgelib.compute.runtime import RuntimeSettings, take_over_process
from bridgelib.connector.grid import ConnectorSettings
from bridgelib.connector.paired import PairedConnector
from bridgelib.corpus.table import Corpus
from bridgelib.evaluation.results import CURVE
from bridgelib.features.store import FeatureStore
from bridgelib.language.model import LanguageModel
from bridgelib.training.alignment import AlignSettings, align
from bridgelib.training.loop import Watch
from stages.harness import paths
from stages.harness.stage import Job, stage


@dataclass
class Settings:
    align: AlignSettings
    connector: ConnectorSettings
    trust_remote_code: bool
    runtime: RuntimeSettings
    seed: int


@stage
def main(settings: Settings, job: Job) -> None:
    connector, losses = PairedConnector.load(paths.INITIAL_CONNECTOR), []
    if settings.align.epochs:
        lm = LanguageModel.load(
            Backbone.load(paths.LM), take_over_process(settings.runtime), trust_remote_code=settings.trust_remote_code
        )
        store, texts = FeatureStore(paths.CAPTION_FEATURES), Corpus.load(paths.CAPTION_CORPUS).texts_of("train")
        watch = Watch(job.log, job.checkpoint)
        losses = align(
            connector, lm, store, texts, settings.align, low=settings.connector.low, seed=settings.seed, watch=watch
        )
    connector.save(paths.ALIGNED_CONNECTOR)
    CURVE.save_json(paths.ALIGN_CURVE, {"align_loss": list(enumerate(losses, 1))})


if __name__ == "__main__":
    main()
