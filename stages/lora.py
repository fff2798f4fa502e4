"""Tune the language model with LoRA, together with the connector. With no epochs, pass the model on as it is."""

import shutil
from dataclasses import dataclass

from bridgelib.captioning.model import CaptionModel
from bridgelib.captioning.turns import PromptSettings
from bridgelib.compute.settings import RuntimeSettings
from bridgelib.connector.grid import ConnectorSettings
from bridgelib.corpus.table import Corpus
from bridgelib.evaluation.results import CURVE
from bridgelib.features.store import FeatureStore
from bridgelib.training.captions import TrainSettings
from bridgelib.training.loop import Watch
from bridgelib.training.lora import LoraSettings, tune_with_lora
from stages.harness import paths
from stages.harness.stage import Job, parallel_stage
from stages.language import load_lm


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
        if job.ranks.leads:
            shutil.copytree(paths.TRAINED, paths.TUNED)
            CURVE.save_json(paths.LORA_CURVE, {})
        return
    lm = load_lm(settings, job)
    model, watch = CaptionModel.load(paths.TRAINED, lm), Watch(job.log, job.checkpoint)
    model.offsets.requires_grad_(settings.prompt.learned)
    corpus, store = Corpus.load(paths.CAPTION_CORPUS), FeatureStore(paths.CAPTION_FEATURES)
    state = tune_with_lora(
        model, corpus, store, settings.lora, settings.train, low=settings.connector.low, seed=settings.seed, watch=watch
    )
    if job.ranks.leads:
        model.save(paths.TUNED)
        CURVE.save_json(paths.LORA_CURVE, state.curves("lora"))


if __name__ == "__main__":
    main()
