"""The second stage: tune the language model with LoRA, together with the connector."""

from dataclasses import replace

from bridgelib.captioning.dataset import CaptionSet
from bridgelib.captioning.model import CaptionModel
from bridgelib.captioning.settings import LoraSettings, TrainSettings
from bridgelib.captioning.training.captions import train_captioner
from bridgelib.captioning.training.loop import Callbacks
from bridgelib.captioning.training.state import TrainingState
from bridgelib.data.corpus import Corpus
from bridgelib.data.features.store import FeatureStore


def tune_with_lora(
    model: CaptionModel,
    corpus: Corpus,
    store: FeatureStore,
    settings: LoraSettings,
    first_stage: TrainSettings,
    *,
    low: bool = False,
    seed: int = 0,
    callbacks: Callbacks = Callbacks(),
) -> TrainingState:
    """In the first stage's batches. If no epoch lowers the val loss, the model stays as it came."""
    weights, rate = model.attach_lora(settings.rank, seed), settings.lr * settings.connector_share
    train, val = CaptionSet.train_and_val(model, store, corpus, first_stage.max_tokens)
    return train_captioner(
        train,
        val,
        replace(first_stage, epochs=settings.epochs, lr=rate, prompt_lr=settings.lr),
        low=low,
        seed=seed + 1,
        callbacks=callbacks,
        name="lora",
        lm_weights=weights,
        lm_lr=settings.lr,
        keeps_start=True,
    )
