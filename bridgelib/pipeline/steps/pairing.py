"""Settle a captioner's start and its two frozen models, and refuse settings that contradict them."""

import logging
from dataclasses import asdict, dataclass
from typing import Any

from bridgelib.backbones.encoder.settings import FeatureSettings
from bridgelib.backbones.encoder.spec import EncoderSpec
from bridgelib.backbones.families import require_family
from bridgelib.backbones.language.description import Description
from bridgelib.backbones.pinning import Backbone, model_type_of
from bridgelib.captioning.connectors.paired import PairedConnector
from bridgelib.captioning.files import CONNECTOR_FILE, PROMPT_FILE, PROMPT_FORMAT
from bridgelib.captioning.preflight import planned_connector
from bridgelib.captioning.pretrained import planned_projector
from bridgelib.captioning.settings import ConnectorSettings, DecodeSettings, LoraSettings, PromptSettings, TrainSettings
from bridgelib.captioning.turns import Prompter
from bridgelib.core.errors import BridgeError
from bridgelib.pipeline import paths
from bridgelib.pipeline.params import checked_params
from bridgelib.pipeline.presets import Preset
from bridgelib.pipeline.start import (
    BUNDLE,
    FRESH,
    PRETRAINED,
    Start,
    bundle_folder,
    bundle_start,
    kind_of_start,
)

logger = logging.getLogger(__name__)
_USUAL_MODELS = {"lm": "smollm2-135m", "encoder": "siglip2-224"}


@dataclass
class Settings:
    lm: str
    encoder: str
    trust_remote_code: bool
    init: str
    features: FeatureSettings
    connector: ConnectorSettings
    prompt: PromptSettings
    train: TrainSettings
    lora: LoraSettings
    decode: DecodeSettings


@dataclass(frozen=True)
class Pairing:
    start: Start
    connector: PairedConnector  # It may have no weights yet.
    lm: Description
    prompter: Prompter
    has_lora: bool = False


def pair(settings: Settings) -> Pairing:
    pairing = {FRESH: _fresh, PRETRAINED: _pretrained, BUNDLE: _bundle}[kind_of_start(settings.init)](settings)
    if settings.connector.low and not pairing.connector.module.has_low_mode:
        raise BridgeError(f"connector.tokens is low, but the connector of {settings.init} has no such mode. Set full.")
    if not pairing.start.is_fresh:
        _require_no_other_choice(settings, pairing)
        logger.info("%s brings its own encoder and language model, %s.", settings.init, pairing.lm.backbone)
    return pairing


def _fresh(settings: Settings) -> Pairing:
    lm = Description.load(Preset.named("lm", settings.lm).pin(), trust_remote_code=settings.trust_remote_code)
    encoder = EncoderSpec.of(Backbone.load(paths.ENCODER), settings.features)
    connector = PairedConnector(planned_connector(settings.init, settings.connector, encoder, lm), encoder, lm.backbone)
    return Pairing(Start(), connector, lm, Prompter.of(lm, settings.prompt))


def _pretrained(settings: Settings) -> Pairing:
    preset = Preset.named("init", settings.init)
    require_family(preset.id, model_type_of(preset.id, preset.revision))  # before its weights are downloaded
    lm = Description.load(backbone := preset.pin())
    connector = PairedConnector(planned_projector(backbone), EncoderSpec.of(backbone, FeatureSettings()), backbone)
    return Pairing(Start(PRETRAINED, **asdict(backbone)), connector, lm, Prompter.of(lm, settings.prompt))


def _bundle(settings: Settings) -> Pairing:
    start, folder = bundle_start(settings.init), bundle_folder(settings.init)
    connector, fields = (
        PairedConnector.load(folder / CONNECTOR_FILE),
        PROMPT_FORMAT.load_arrays(folder / PROMPT_FILE)[1],
    )
    lm = Description.load(connector.lm, trust_remote_code=settings.trust_remote_code)
    return Pairing(start, connector, lm, Prompter.restored(lm.tokenizer, fields), fields["lora"])


def _require_no_other_choice(settings: Settings, pairing: Pairing) -> None:
    """A setting at its default gives way to the start. One that was changed must agree with it."""
    connector, params = pairing.connector, checked_params()
    spec, shape = connector.encoder, connector.module.shape
    # Each setting's value, its default, and what the start has.
    choices: dict[str, tuple[Any, Any, Any]] = {
        "lm": (*(Preset.named("lm", name).id for name in (settings.lm, _USUAL_MODELS["lm"])), connector.lm.id),
        "prompt.text": (settings.prompt.text, PromptSettings.text, pairing.prompter.text),
        "connector.kind": (settings.connector.kind, ConnectorSettings.kind, connector.module.kind),
        "connector.shuffle": (settings.connector.shuffle, ConnectorSettings.shuffle, shape.get("shuffle")),
        "connector.hidden": (settings.connector.hidden, ConnectorSettings.hidden, shape.get("hidden")),
    }
    if not params.data.uses(params.data.classes):  # Otherwise these two may be meant for the classifier.
        named, usual = (Preset.named("encoder", name).id for name in (settings.encoder, _USUAL_MODELS["encoder"]))
        choices["encoder"] = named, usual, spec.backbone.id
        if settings.features != FeatureSettings():
            spec.require_same(EncoderSpec.of(spec.backbone, settings.features), f"init={settings.init}")
    for key, (value, default, own) in choices.items():
        if value not in (default, own):
            raise BridgeError(f"{key} is {value}, but init={settings.init} brings its own, {own}. Put {key} back.")
