"""Fit the adapter on a few shots of each class."""

from dataclasses import dataclass

from bridgelib.adapter.anchors import Anchors
from bridgelib.adapter.fewshot import AdapterSettings, Labelled, fit_adapter
from bridgelib.data.corpus import Corpus
from bridgelib.data.features.store import FeatureStore
from bridgelib.pipeline import paths
from bridgelib.pipeline.stage import Job, Metrics, stage


@dataclass
class Settings:
    adapter: AdapterSettings
    seed: int


@stage
def main(settings: Settings, job: Job) -> Metrics:
    anchors = Anchors.load(paths.ANCHORS)
    train = Labelled.of(Corpus.load(paths.CLASS_CORPUS), "train", FeatureStore(paths.CLASS_FEATURES), anchors)
    adapter = fit_adapter(
        train.shots(settings.adapter.shots, settings.seed), anchors.vectors, settings.adapter, settings.seed
    )
    adapter.save(paths.ADAPTER)
    return {"parameters": adapter.n_params(), "tuning": adapter.tuning}


if __name__ == "__main__":
    main()
