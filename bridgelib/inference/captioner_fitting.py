"""Train a captioner from files in one call, with no project. The steps are the pipeline's, in its order."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from bridgelib.backbones.language.model import LanguageModel
from bridgelib.backbones.presets import BUILT_IN, preset_named
from bridgelib.captioning.connectors.paired import PairedConnector
from bridgelib.captioning.connectors.start import start_connector
from bridgelib.captioning.estimate import say_how_long
from bridgelib.captioning.model import CaptionModel
from bridgelib.captioning.settings import AUTO
from bridgelib.captioning.statistics.language import language_spectrum
from bridgelib.captioning.statistics.vision import vision_spectrum
from bridgelib.captioning.training.alignment import align
from bridgelib.captioning.training.frozen import train_frozen
from bridgelib.captioning.training.lora import tune_with_lora
from bridgelib.core.nested import selected
from bridgelib.core.runtime import Runtime
from bridgelib.data.corpus import Corpus, image_paths
from bridgelib.data.features.extraction import extract
from bridgelib.data.features.store import FeatureStore
from bridgelib.data.prepare import prepare_path
from bridgelib.inference.captioner_files import Training, write_history, write_manifest
from bridgelib.inference.fit_settings import FitSettings
from bridgelib.inference.pairing import pair, write_untuned

_IN_THE_CARD = ("decode", "connector", "init", "align", "train", "lora")


def fit_bundle(given: Mapping[str, Any], runtime: Runtime, scratch: Path) -> Path:
    """Returns the bundle, which is in `scratch`. `given` has settings by dotted key; the recipe chooses the rest."""
    settings, bundle = FitSettings.of(given), scratch / "captioner"
    prepared = prepare_path("captions", Path(str(settings.data.captions)), settings.data, scratch / "unpacked")
    corpus, root, parent = prepared.corpus, Path(prepared.source.root), Path(settings.init).expanduser()
    found = pair(settings, BUILT_IN, parent, preset_named(BUILT_IN, "encoder", settings.encoder).pin)
    found.require_fit(corpus, root, settings.decode)
    recipe = found.recipe(corpus, given.get("train.epochs", AUTO), given.get("lora.epochs", AUTO))
    settings, spec = FitSettings.of(recipe | dict(given)), found.connector.encoder
    learning = [image for image in corpus.images if image.split != "test"]
    say_how_long(corpus, found.connector, found.prompter, settings, runtime, fresh=found.start.is_fresh, scored=False)

    extract(image_paths(learning, root, {}), spec, runtime, scratch / "features", scratch / "shards", patches=True)
    store = FeatureStore(scratch / "features")
    lm = LanguageModel.load_quickly(found.lm.backbone, runtime, trust_remote_code=settings.trust_remote_code)
    if found.start.is_fresh:
        model = CaptionModel.start(aligned_start(settings, corpus, store, lm), lm, settings.prompt)
    else:
        (untuned := scratch / "untuned").mkdir()
        write_untuned(found.start, parent, lm.backbone, settings.prompt.text, untuned)
        model = CaptionModel.load(untuned, lm)
        model.learn_prompt(settings.prompt.learned)

    low, seed = settings.connector.low, settings.seed
    curves: dict[str, list[tuple[int, float]]] = {}
    if settings.train.epochs:
        curves |= train_frozen(model, corpus, store, settings.train, low=low, seed=seed).curves("train")
    if settings.lora.epochs:
        curves |= tune_with_lora(model, corpus, store, settings.lora, settings.train, low=low, seed=seed).curves("lora")
    model.save(bundle)
    write_manifest(bundle, spec.backbone, lm.backbone, settings.decode, low=low)
    training = Training(corpus, found.start, parent, selected(asdict(settings), _IN_THE_CARD), curves, in_project=False)
    write_history(bundle, spec.backbone, lm.backbone, training)
    return bundle


def aligned_start(settings: FitSettings, corpus: Corpus, store: FeatureStore, lm: LanguageModel) -> PairedConnector:
    images = [image.hash for image in corpus.images if image.split == "train"]
    vision = vision_spectrum(store, images, settings.connector.shuffle, settings.statistics)
    language = language_spectrum(lm, settings.statistics.rank, preset_named(BUILT_IN, "lm", settings.lm).min_row_norm)
    connector = start_connector(settings.init, vision, language, settings.connector, settings.seed)
    if settings.align.epochs:
        lows = settings.train.modes(low=settings.connector.low)
        align(connector, lm, store, corpus.texts_of("train"), settings.align, lows=lows, seed=settings.seed)
    return connector
