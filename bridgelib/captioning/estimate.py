"""Say how long a captioner's run will take: count its operations, and time this machine."""

import logging
import math
from typing import Protocol

import torch
from safetensors import safe_open

from bridgelib.backbones.encoder.cost import encoding_cost
from bridgelib.backbones.language.int8_twin import int8_pays
from bridgelib.backbones.pinning import Backbone
from bridgelib.captioning.connectors.merging import kept
from bridgelib.captioning.connectors.paired import PairedConnector
from bridgelib.captioning.dataset import VAL_IMAGES, sample_of
from bridgelib.captioning.settings import (
    PROMPT_IMAGES,
    PROMPT_STEPS,
    AlignSettings,
    ConnectorSettings,
    DecodeSettings,
    LoraSettings,
    PromptSettings,
    TrainSettings,
)
from bridgelib.captioning.turns import Prompter, measure
from bridgelib.core.runtime import Runtime
from bridgelib.core.speed import in_words, operations_a_second
from bridgelib.data.corpus import Corpus

logger = logging.getLogger(__name__)
_SAMPLED_IMAGES = 200
# Each kind of work's share of the machine's rate on one large product, from the run in docs/benchmarks.md.
_ALIGNING, _TRAINING, _IN_INT8, _SCORING = 0.4, 0.7, 1.0, 1.8
_GAIN_IN_FP32 = 1.5  # Its products are so slow that training loses less between them.
_BEAMS_FOR_THE_PREFIX = 3  # Reading the image and the prompt costs as much as this many beams.
_SECONDS_TO_START = 45  # of all the stages


class Settings(Protocol):
    connector: ConnectorSettings
    prompt: PromptSettings
    align: AlignSettings
    train: TrainSettings
    lora: LoraSettings
    decode: DecodeSettings


def say_how_long(
    corpus: Corpus,
    connector: PairedConnector,
    prompter: Prompter,
    settings: Settings,
    runtime: Runtime,
    *,
    fresh: bool,
    scored: bool = True,
) -> None:
    rate = operations_a_second(runtime)
    seconds = {
        work: operations / rate
        for work, operations in costs(corpus, connector, prompter, settings, runtime, fresh=fresh).items()
        if scored or work != "scoring"
    }
    parts = ", ".join(f"{in_words(own)} for {work}" for work, own in seconds.items())
    total = in_words(sum(seconds.values()) + _SECONDS_TO_START * scored)
    logger.info("In one process on this machine, the captioner takes %s: %s.", total, parts)


def costs(
    corpus: Corpus, connector: PairedConnector, prompter: Prompter, settings: Settings, runtime: Runtime, *, fresh: bool
) -> dict[str, float]:
    """For each kind of work, the operations of a plain matrix product that takes as long."""
    images = {split: {row.hash for row in corpus.texts_of(split)} for split in ("train", "val", corpus.scored_split)}
    side = math.isqrt(connector.encoder.max_patches)
    tokens = math.prod(connector.module.token_grid((side, side), low=settings.connector.low))
    prefix = prompter.prefix_length(kept(tokens, settings.connector.keep if fresh else connector.keep))
    examples = prompter.examples(sample_of(corpus.texts_of("train"), _SAMPLED_IMAGES))
    row = sum(measure(prefix, example.turns)[1] for example in examples) / min(len(images["train"]), _SAMPLED_IMAGES)
    forward = 2 * _parameters(connector.lm) * row  # an image with its texts

    epochs = settings.train.epochs + settings.lora.epochs
    training = len(images["train"]) * epochs * forward
    pace = _IN_INT8 if int8_pays(runtime, training / 2) else _TRAINING
    teaches = fresh and settings.train.epochs and settings.prompt.learned and settings.train.prompt_lr
    validating = min(len(images["val"]), VAL_IMAGES) * epochs
    in_floats = (validating + 2 * PROMPT_STEPS * PROMPT_IMAGES * bool(teaches)) * forward
    aligning = 6 * tokens * sum(weight.numel() for weight in connector.module.parameters()) * settings.align.epochs
    learning = len(images["train"]) * fresh * aligning / _ALIGNING + 2 * training / pace + in_floats / _TRAINING
    searches = len(images[corpus.scored_split]) * (settings.decode.beams + _BEAMS_FOR_THE_PREFIX)
    return {
        "features": len(corpus.images) * encoding_cost(connector.encoder, runtime),
        "training": learning / (_GAIN_IN_FP32 if runtime.dtype == torch.float32 else 1),
        "scoring": forward * (2 * len(images["val"]) / _TRAINING + searches / _SCORING),
    }


def _parameters(lm: Backbone) -> int:
    """Of its text model, from its files' headers."""
    total = 0
    for path in lm.folder.glob("model*.safetensors"):
        with safe_open(path, "np") as file:
            names = [name for name in file.keys() if "vision" not in name and "lm_head" not in name]  # noqa: SIM118
            total += sum(math.prod(file.get_slice(name).get_shape()) for name in names)
    return total
