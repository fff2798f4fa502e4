"""Score the adapter beside other methods, and bundle it with its scores."""

from dataclasses import dataclass

from bridgelib.adapter.fewshot import AdapterSettings
from bridgelib.adapter.structured import StructuredAdapter
from bridgelib.compute.memory import keep_freed_memory
from bridgelib.corpus.table import Corpus
from bridgelib.encoder.anchors import Anchors
from bridgelib.evaluation.classes import evaluate_adapter
from bridgelib.evaluation.comparison import ComparisonSettings
from bridgelib.evaluation.results import CLASS_RESULTS
from bridgelib.features.store import FeatureStore
from bridgelib.inference.bundle import CLASSIFIER, write_card
from bridgelib.inference.classifier import Classifier
from stages.harness import paths
from stages.harness.stage import Job, Metrics, stage


@dataclass
class Settings:
    adapter: AdapterSettings
    comparison: ComparisonSettings
    seed: int


@stage
def main(settings: Settings, job: Job) -> Metrics:
    keep_freed_memory()
    adapter, anchors = StructuredAdapter.load(paths.ADAPTER), Anchors.load(paths.ANCHORS)
    corpus, store = Corpus.load(paths.CLASS_CORPUS), FeatureStore(paths.CLASS_FEATURES)
    results = evaluate_adapter(adapter, corpus, store, anchors, settings.adapter, settings.comparison, settings.seed)
    CLASS_RESULTS.save_json(paths.CLASS_RESULTS, results)

    Classifier.write(paths.CLASSIFIER, adapter, anchors, store.spec)
    write_card(paths.CLASSIFIER, CLASSIFIER, {"encoder": anchors.encoder}, corpus, job.params, results["metrics"])
    return {"adapter": results["metrics"]}


if __name__ == "__main__":
    main()
