"""The optional second stage: tune the language model with LoRA, together with the connector."""

from dataclasses import dataclass, replace

from bridgelib.backbones.language import lora
from bridgelib.captioning.dataset import CaptionSet
from bridgelib.captioning.model import CaptionModel
from bridgelib.captioning.training.captions import TrainSettings, train_captioner
from bridgelib.captioning.training.loop import Callbacks
from bridgelib.captioning.training.state import TrainingState
from bridgelib.core.errors import require_at_least
from bridgelib.data.corpus import Corpus
from bridgelib.data.features.store import FeatureStore


@dataclass
class LoraSettings:
    epochs: int = 0
    rank: int = 8
    lr: float = 5e-4

    def __post_init__(self) -> None:
        require_at_least("lora.epochs", self.epochs, 0)
        require_at_least("lora.rank", self.rank, 1)
        require_at_least("lora.lr", self.lr, 0)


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
    weights = lora.attach(model.lm.model, settings.rank, seed)
    train, val = (
        CaptionSet(model, store, corpus.texts_of(split), first_stage.max_tokens) for split in ("train", "val")
    )
    second_stage = replace(first_stage, epochs=settings.epochs, lr=settings.lr, prompt_lr=settings.lr)
    state = train_captioner(
        train, val, second_stage, low=low, seed=seed + 1, callbacks=callbacks, name="lora", lm_weights=weights
    )
    model.lm_changes = lora.factors(model.lm.model)
    return state
