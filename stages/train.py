"""Train the connector and the prompt through the frozen language model."""

from dataclasses import dataclass

from bridgelib.backbone import Backbone
from bridgelib.captioning.dataset import CaptionSet
from bridgelib.captioning.model import CaptionModel
from bridgelib.captioning.turns import PromptSettings
from bridgelib.compute.runtime import RuntimeSettings, take_over_process
from bridgelib.connector.grid import ConnectorSettings
from bridgelib.connector.paired import PairedConnector
from bridgelib.corpus.table import Corpus
from bridgelib.evaluation.results import CURVE
from bridgelib.features.store import FeatureStore
from bridgelib.language.model import LanguageModel
from bridgelib.training.captions import TrainSettings, train_captioner
from bridgelib.training.loop import Watch
from stages.harness import paths
from stages.harness.stage import Job, stage


@dataclass
class Settings:
    train: TrainSettings
    prompt: PromptSettings
    connector: ConnectorSettings
    trust_remote_code: bool
    runtime: RuntimeSettings
    seed: int


@stage
def main(settings: Settings, job: Job) -> None:
    lm = LanguageModel.load(
        Backbone.load(paths.LM), take_over_process(settings.runtime), trust_remote_code=settings.trust_remote_code
    )
    model = CaptionModel.start(PairedConnector.load(paths.ALIGNED_CONNECTOR), lm, settings.prompt)
    corpus, store = Corpus.load(paths.CAPTION_CORPUS), FeatureStore(paths.CAPTION_FEATURES)
    train, val = (
        CaptionSet(model, store, corpus.texts_of(split), settings.train.max_tokens) for split in ("train", "val")
    )
    state = train_captioner(
        train, val, settings.train, low=settings.connector.low, seed=settings.seed, watch=Watch(job.log, job.checkpoint)
    )
    model.save(paths.TRAINED)
    CURVE.save_json(paths.TRAIN_CURVE, {"train_loss": list(enumerate(state.losses, 1)), "val_loss": state.validations})


if __name__ == "__main__":
    main()
