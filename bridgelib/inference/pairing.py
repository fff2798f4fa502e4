"""Settle a captioner's start and its two frozen models, and refuse settings that contradict them."""

import logging
import shutil
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from bridgelib.backbones.encoder.settings import FeatureSettings
from bridgelib.backbones.encoder.spec import EncoderSpec
from bridgelib.backbones.families import require_family
from bridgelib.backbones.language.description import Description
from bridgelib.backbones.pinning import Backbone, model_type_of
from bridgelib.backbones.presets import USUAL_ENCODER, USUAL_LM, Presets, preset_named
from bridgelib.captioning.connectors.paired import PairedConnector
from bridgelib.captioning.files import CONNECTOR_FILE, PROMPT_FILE, PROMPT_FORMAT
from bridgelib.captioning.preflight import planned_connector, require_texts_fit
from bridgelib.captioning.pretrained import planned_projector, untuned_captioner
from bridgelib.captioning.recipe import Recipe, around_epochs, recipe_for
from bridgelib.captioning.reranking import require_text_tower
from bridgelib.captioning.settings import ConnectorSettings, DecodeSettings, LoraSettings, PromptSettings, TrainSettings
from bridgelib.captioning.turns import Prompter
from bridgelib.core.errors import BridgeError
from bridgelib.data.corpus import Corpus
from bridgelib.inference.start import BUNDLE, FRESH, PRETRAINED, Start, kind_of_start

logger = logging.getLogger(__name__)


@dataclass
class PairingSettings:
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

    def require_fit(self, corpus: Corpus, images: Path, decode: DecodeSettings) -> None:
        require_texts_fit(corpus, images, self.connector, self.prompter, self.lm, decode.max_tokens)
        if decode.rerank:
            require_text_tower(self.connector.encoder.backbone)

    def recipe(self, corpus: Corpus, train_epochs: int | str, lora_epochs: int | str) -> Recipe:
        """The epochs are as the user wrote them, which may be auto."""
        recipe = recipe_for(
            corpus.texts_of("train"),
            pretrained=self.connector.is_pretrained,
            has_lora=self.has_lora,
            demo=corpus.notes["demo"],
        )
        if self.start.kind == BUNDLE:
            recipe = recipe | {"prompt.text": self.prompter.text, "connector.keep": self.connector.keep}
        return around_epochs(recipe, train_epochs, lora_epochs, fresh=self.start.is_fresh)


def pair(
    settings: PairingSettings, presets: Presets, folder: Path, encoder: Callable[[], Backbone], *, shared: bool = False
) -> Pairing:
    """`folder` is where `init` leads, and `encoder` pins a fresh start's. If `shared`, a classifier uses that too."""
    if (kind := kind_of_start(settings.init, folder, presets)) == FRESH:
        pairing = _fresh(settings, presets, encoder())
    else:
        pairing = _pretrained(settings, presets) if kind == PRETRAINED else _bundle(settings, folder)
    if settings.connector.low and not pairing.connector.module.has_low_mode:
        raise BridgeError(f"connector.tokens is low, but the connector of {settings.init} has no such mode. Set full.")
    if not pairing.start.is_fresh:
        _require_no_other_choice(settings, presets, pairing, shared)
        logger.info("%s brings its own encoder and language model, %s.", settings.init, pairing.lm.backbone)
    return pairing


def write_untuned(start: Start, folder: Path, lm: Backbone, prompt: str, target: Path) -> None:
    """The weights of a start that is not fresh, as a captioner's."""
    if start.kind != BUNDLE:
        untuned_captioner(lm, prompt).save(target)
        return
    for weights in folder.glob("*.safetensors"):
        shutil.copyfile(weights, target / weights.name)


def _fresh(settings: PairingSettings, presets: Presets, backbone: Backbone) -> Pairing:
    lm = Description.load(preset_named(presets, "lm", settings.lm).pin(), trust_remote_code=settings.trust_remote_code)
    encoder = EncoderSpec.of(backbone, settings.features)
    connector = PairedConnector(planned_connector(settings.init, settings.connector, encoder, lm), encoder, lm.backbone)
    return Pairing(Start(), connector, lm, Prompter.of(lm, settings.prompt))


def _pretrained(settings: PairingSettings, presets: Presets) -> Pairing:
    preset = preset_named(presets, "init", settings.init)
    require_family(preset.id, model_type_of(preset.id, preset.revision))  # before its weights are downloaded
    lm = Description.load(backbone := preset.pin())
    connector = PairedConnector(planned_projector(backbone), EncoderSpec.of(backbone, FeatureSettings()), backbone)
    return Pairing(Start(PRETRAINED, **asdict(backbone)), connector, lm, Prompter.of(lm, settings.prompt))


def _bundle(settings: PairingSettings, folder: Path) -> Pairing:
    start, connector = Start.of_bundle(folder), PairedConnector.load(folder / CONNECTOR_FILE)
    lm = Description.load(connector.lm, trust_remote_code=settings.trust_remote_code)
    _, fields = PROMPT_FORMAT.load_arrays(folder / PROMPT_FILE)
    return Pairing(start, connector, lm, Prompter.restored(lm.tokenizer, fields), fields["lora"])


def _require_no_other_choice(settings: PairingSettings, presets: Presets, pairing: Pairing, shared: bool) -> None:
    """A setting at its default gives way to the start. One that was changed must agree with it."""
    connector = pairing.connector
    spec, shape = connector.encoder, connector.module.shape
    # Each setting's value, its default, and what the start has.
    choices: dict[str, tuple[Any, Any, Any]] = {
        "lm": (*(preset_named(presets, "lm", name).id for name in (settings.lm, USUAL_LM)), connector.lm.id),
        "prompt.text": (settings.prompt.text, PromptSettings.text, pairing.prompter.text),
        "connector.kind": (settings.connector.kind, ConnectorSettings.kind, connector.module.kind),
        "connector.shuffle": (settings.connector.shuffle, ConnectorSettings.shuffle, shape.get("shuffle")),
        "connector.keep": (settings.connector.keep, ConnectorSettings.keep, connector.keep),
        "connector.hidden": (settings.connector.hidden, ConnectorSettings.hidden, shape.get("hidden")),
    }
    if not shared:  # Otherwise these two may be meant for the classifier.
        named, usual = (preset_named(presets, "encoder", name).id for name in (settings.encoder, USUAL_ENCODER))
        choices["encoder"] = named, usual, spec.backbone.id
        if settings.features != FeatureSettings():
            spec.require_same(EncoderSpec.of(spec.backbone, settings.features), f"init={settings.init}")
    for key, (value, default, own) in choices.items():
        if value not in (default, own):
            raise BridgeError(f"{key} is {value}, but init={settings.init} brings its own, {own}. Put {key} back.")
