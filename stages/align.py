"""Teach the connector to emit the words of its images' captions, without running the language model."""

from dataclasses import dataclass

from bridgelib.compute.settings import RuntimeSettings
from bridgelib.connector.grid import ConnectorSettings
from bridgelib.connector.paired import PairedConnector
from bridgelib.corpus.table import Corpus
from bridgelib.evaluation.results import CURVE
from bridgelib.features.store import FeatureStore
from bridgelib.training.alignment import AlignSettings, align
from bridgelib.training.loop import Watch
from stages.harness import paths
from stages.harness.stage import Job, parallel_stage
from stages.language import load_lm


@dataclass
class Settings:
    align: AlignSettings
    connector: ConnectorSettings
    trust_remote_code: bool
    runtime: RuntimeSettings
    seed: int


@parallel_stage
def main(settings: Settings, job: Job) -> None:
    connector, losses = PairedConnector.load(paths.INITIAL_CONNECTOR), []
    if settings.align.epochs:
        lm = load_lm(settings, job)
        store, texts = FeatureStore(paths.CAPTION_FEATURES), Corpus.load(paths.CAPTION_CORPUS).texts_of("train")
        watch = Watch(job.log, job.checkpoint)
        losses = align(
            connector, lm, store, texts, settings.align, low=settings.connector.low, seed=settings.seed, watch=watch
        )
    if job.ranks.leads:
        connector.save(paths.ALIGNED_CONNECTOR)
        CURVE.save_json(paths.ALIGN_CURVE, {"align_loss": list(enumerate(losses, 1))})


if __name__ == "__main__":
    main()
