"""Fit the adapter on a few shots of each class, and bundle it."""

from dataclasses import dataclass

from bridgelib.adapter.anchors import Anchors
from bridgelib.adapter.fewshot import Labelled, fit_adapter
from bridgelib.adapter.settings import AdapterSettings
from bridgelib.data.corpus import Corpus
from bridgelib.data.features.store import FeatureStore
from bridgelib.inference.bundle import CLASSIFIER
from bridgelib.inference.card import write_card
from bridgelib.inference.classifier_files import write_classifier
from bridgelib.pipeline import paths
from bridgelib.pipeline.stage import Job, Metrics, stage


@dataclass
class Settings:
    adapter: AdapterSettings
    seed: int


@stage
def main(settings: Settings, job: Job) -> Metrics:
    anchors, corpus = Anchors.load(paths.ANCHORS), Corpus.load(paths.CLASS_CORPUS)
    store = FeatureStore(paths.CLASS_FEATURES)
    shots = Labelled.of(corpus, "train", store, anchors).shots(settings.adapter.shots, settings.seed)
    adapter = fit_adapter(shots, anchors.vectors, settings.adapter, settings.seed)
    write_classifier(paths.CLASSIFIER, adapter, anchors, store.spec)
    write_card(paths.CLASSIFIER, CLASSIFIER, {"encoder": anchors.encoder}, corpus, job.params, {})
    return {"parameters": adapter.n_params(), "tuning": adapter.tuning}


if __name__ == "__main__":
    main()
