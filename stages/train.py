"""Train the connector and the prompt through the frozen language model."""

from dataclasses import dataclass

from bridgelib.captioning.dataset import CaptionSet
from bridgelib.captioning.model import CaptionModel
from bridgelib.captioning.turns import PromptSettings
from bridgelib.compute.settings import RuntimeSettings
from bridgelib.connector.grid import ConnectorSettings
from bridgelib.connector.paired import PairedConnector
from bridgelib.corpus.table import Corpus
from bridgelib.evaluation.results import CURVE
from bridgelib.features.store import FeatureStore
from bridgelib.training.captions import TrainSettings, train_captioner
from bridgelib.training.loop import Watch
from stages.harness import paths
from stages.harness.stage import Job, parallel_stage
from stages.language import load_lm


@dataclass
class Settings:
    train: TrainSettings
    prompt: PromptSettings
    connector: ConnectorSettings
    trust_remote_code: bool
    runtime: RuntimeSettings
    seed: int


@parallel_stage
def main(settings: Settings, job: Job) -> None:
    lm = load_lm(settings, job)
    model = CaptionModel.start(PairedConnector.load(paths.ALIGNED_CONNECTOR), lm, settings.prompt)
    corpus, store = Corpus.load(paths.CAPTION_CORPUS), FeatureStore(paths.CAPTION_FEATURES)
    train, val = (
        CaptionSet(model, store, corpus.texts_of(split), settings.train.max_tokens) for split in ("train", "val")
    )
    state = train_captioner(
        train, val, settings.train, low=settings.connector.low, seed=settings.seed, watch=Watch(job.log, job.checkpoint)
    )
    if job.ranks.leads:
        model.save(paths.TRAINED)
        CURVE.save_json(paths.TRAIN_CURVE, state.curves("train"))


if __name__ == "__main__":
    main()
