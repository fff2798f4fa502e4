"""Score the bundled adapter beside other methods."""

from dataclasses import dataclass

from bridgelib.adapter.evaluation import evaluate_adapter
from bridgelib.adapter.settings import AdapterSettings, ComparisonSettings
from bridgelib.core.memory import keep_freed_memory
from bridgelib.data.corpus import Corpus
from bridgelib.data.features.store import FeatureStore
from bridgelib.inference.classifier_files import read_classifier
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
    adapter, anchors, _ = read_classifier(paths.CLASSIFIER)
    corpus, store = Corpus.load(paths.CLASS_CORPUS), FeatureStore(paths.CLASS_FEATURES)
    results = evaluate_adapter(adapter, corpus, store, anchors, settings.adapter, settings.comparison, settings.seed)
    CLASS_RESULTS.save_json(paths.CLASS_RESULTS, results)
    return {"adapter": results["metrics"]}


if __name__ == "__main__":
    main()
