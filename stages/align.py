"""Teach the connector to emit the words of its images' captions, without running the language model."""

from dataclasses import dataclass

from bridgelib.captioning.connectors.paired import PairedConnector
from bridgelib.captioning.settings import AlignSettings, ConnectorSettings, TrainSettings
from bridgelib.captioning.training.alignment import align
from bridgelib.captioning.training.loop import Callbacks
from bridgelib.core.settings import RuntimeSettings
from bridgelib.data.corpus import Corpus
from bridgelib.data.features.store import FeatureStore
from bridgelib.pipeline import paths
from bridgelib.pipeline.stage import Job, parallel_stage
from bridgelib.pipeline.steps.language import load_lm
from bridgelib.report.results import CURVE


@dataclass
class Settings:
    align: AlignSettings
    connector: ConnectorSettings
    train: TrainSettings
    trust_remote_code: bool
    runtime: RuntimeSettings
    seed: int


@parallel_stage
def main(settings: Settings, job: Job) -> None:
    connector, losses = PairedConnector.load(paths.INITIAL_CONNECTOR), []
    if settings.align.epochs:
        lm = load_lm(settings, job)
        store, texts = FeatureStore(paths.CAPTION_FEATURES), Corpus.load(paths.CAPTION_CORPUS).texts_of("train")
        callbacks = Callbacks(job.log, job.checkpoint)
        losses = align(
            connector,
            lm,
            store,
            texts,
            settings.align,
            lows=settings.train.modes(low=settings.connector.low),
            seed=settings.seed,
            callbacks=callbacks,
        )
    if job.ranks.is_main:
        connector.save(paths.ALIGNED_CONNECTOR)
        CURVE.save_json(paths.ALIGN_CURVE, {"align_loss": list(enumerate(losses, 1))})


if __name__ == "__main__":
    main()
