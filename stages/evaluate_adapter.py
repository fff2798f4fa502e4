"""Score the adapter beside other methods, and bundle it with its scores."""

from dataclasses import dataclass

from bridgelib.adapter.anchors import Anchors
from bridgelib.adapter.comparison import ComparisonSettings
from bridgelib.adapter.evaluation import evaluate_adapter
from bridgelib.adapter.fewshot import AdapterSettings
from bridgelib.adapter.structured import StructuredAdapter
from bridgelib.core.memory import keep_freed_memory
from bridgelib.data.corpus import Corpus
from bridgelib.data.features.store import FeatureStore
from bridgelib.inference.bundle import CLASSIFIER, write_card
from bridgelib.inference.classifier import Classifier
from bridgelib.pipeline import paths
from bridgelib.pipeline.stage import Job, Metrics, stage
from bridgelib.report.results import CLASS_RESULTS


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
