"""Train the connector and the prompt through the frozen language model."""

from dataclasses import dataclass

from bridgelib.captioning.connectors.paired import PairedConnector
from bridgelib.captioning.model import CaptionModel
from bridgelib.captioning.settings import ConnectorSettings, PromptSettings, TrainSettings
from bridgelib.captioning.training.frozen import train_frozen
from bridgelib.captioning.training.loop import Callbacks
from bridgelib.core.settings import RuntimeSettings
from bridgelib.data.corpus import Corpus
from bridgelib.data.features.store import FeatureStore
from bridgelib.inference.start import Start
from bridgelib.pipeline import paths
from bridgelib.pipeline.stage import Job, parallel_stage
from bridgelib.pipeline.steps.language import load_lm, pass_on
from bridgelib.report.results import CURVE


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
    fresh = Start.load(paths.START).is_fresh
    if not (fresh or settings.train.epochs):
        return pass_on("train", paths.UNTUNED, paths.TRAINED, paths.TRAIN_CURVE, job)
    lm, curves = load_lm(settings, job), {}
    if fresh:
        model = CaptionModel.start(PairedConnector.load(paths.ALIGNED_CONNECTOR), lm, settings.prompt)
    else:
        model = CaptionModel.load(paths.UNTUNED, lm)
        model.learn_prompt(settings.prompt.learned)
    if settings.train.epochs:
        corpus, store = Corpus.load(paths.CAPTION_CORPUS), FeatureStore(paths.CAPTION_FEATURES)
        low, callbacks = settings.connector.low, Callbacks(job.log, job.checkpoint)
        state = train_frozen(model, corpus, store, settings.train, low=low, seed=settings.seed, callbacks=callbacks)
        curves = state.curves("train")
    if job.ranks.is_main:
        model.save(paths.TRAINED)
        CURVE.save_json(paths.TRAIN_CURVE, curves)
    return None


if __name__ == "__main__":
    main()
