"""Tune the language model with LoRA, together with the connector. With no epochs, pass the model on as it is."""

from dataclasses import dataclass

from bridgelib.captioning.model import CaptionModel
from bridgelib.captioning.settings import ConnectorSettings, LoraSettings, PromptSettings, TrainSettings
from bridgelib.captioning.training.loop import Callbacks
from bridgelib.captioning.training.lora import tune_with_lora
from bridgelib.core.settings import RuntimeSettings
from bridgelib.data.corpus import Corpus
from bridgelib.data.features.store import FeatureStore
from bridgelib.pipeline import paths
from bridgelib.pipeline.stage import Job, parallel_stage
from bridgelib.pipeline.steps.language import load_lm, pass_on
from bridgelib.report.results import CURVE


@dataclass
class Settings:
    lora: LoraSettings
    train: TrainSettings
    prompt: PromptSettings
    connector: ConnectorSettings
    trust_remote_code: bool
    runtime: RuntimeSettings
    seed: int


@parallel_stage
def main(settings: Settings, job: Job) -> None:
    if not settings.lora.epochs:
        return pass_on("lora", paths.TRAINED, paths.TUNED, paths.LORA_CURVE, job)
    lm = load_lm(settings, job)
    model, callbacks = CaptionModel.load(paths.TRAINED, lm), Callbacks(job.log, job.checkpoint)
    model.learn_prompt(settings.prompt.learned)
    corpus, store = Corpus.load(paths.CAPTION_CORPUS), FeatureStore(paths.CAPTION_FEATURES)
    state = tune_with_lora(
        model,
        corpus,
        store,
        settings.lora,
        settings.train,
        low=settings.connector.low,
        seed=settings.seed,
        callbacks=callbacks,
    )
    if job.ranks.is_main:
        model.save(paths.TUNED)
        CURVE.save_json(paths.LORA_CURVE, state.curves("lora"))
    return None


if __name__ == "__main__":
    main()
