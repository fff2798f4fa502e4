"""Fit the classifier's head on the training images and any unlabelled ones, and bundle it."""

from dataclasses import dataclass

from bridgelib.adapter.anchors import Anchors
from bridgelib.adapter.dataset import fit_head
from bridgelib.adapter.settings import AdapterSettings
from bridgelib.data.corpus import Corpus
from bridgelib.data.features.store import FeatureStore
from bridgelib.inference.bundle import CLASSIFIER
from bridgelib.inference.card import card_text
from bridgelib.inference.classifier_files import ClassifierBundle
from bridgelib.inference.training_images import classifier_fingerprints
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
    head = fit_head(corpus, store, anchors, settings.adapter, settings.seed)
    card = card_text(CLASSIFIER, {"encoder": anchors.encoder}, corpus, job.params, {})
    fingerprints = classifier_fingerprints(corpus, settings.adapter.shots, settings.seed)
    ClassifierBundle(head, anchors, store.spec, card, fingerprints).save(paths.CLASSIFIER)
    return {"parameters": head.adapter.n_params(), "shots": len(head.shots.labels), "unlabelled": len(head.unlabelled)}


if __name__ == "__main__":
    main()
