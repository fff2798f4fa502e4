"""The optional second stage: tune the language model with LoRA, together with the connector."""

from dataclasses import replace

from bridgelib.backbones.language import lora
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
    """Everything trains at `settings.lr`, in the first stage's batches."""
    weights = model.attach_lora(settings.rank, seed)
    train, val = (
        CaptionSet(model, store, corpus.texts_of(split), first_stage.max_tokens) for split in ("train", "val")
    )
    second_stage = replace(first_stage, epochs=settings.epochs, lr=settings.lr, prompt_lr=settings.lr)
    state = train_captioner(
        train, val, second_stage, low=low, seed=seed + 1, callbacks=callbacks, name="lora", lm_weights=weights
    )
    model.lm_changes = lora.factors(model.lm.model)
    return state
