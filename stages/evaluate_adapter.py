"""Score the bundled classifier beside other methods."""

from dataclasses import dataclass

from bridgelib.adapter.evaluation import evaluate_adapter
from bridgelib.adapter.settings import ComparisonSettings
from bridgelib.core.memory import keep_freed_memory
from bridgelib.data.corpus import Corpus
from bridgelib.data.features.store import FeatureStore
from bridgelib.inference.classifier_files import ClassifierBundle
from bridgelib.pipeline import paths
from bridgelib.pipeline.stage import Job, Metrics, stage
from bridgelib.report.results import CLASS_RESULTS


@dataclass
class Settings:
    comparison: ComparisonSettings
    seed: int


@stage
def main(settings: Settings, job: Job) -> Metrics:
    keep_freed_memory()
    bundle = ClassifierBundle.load(paths.CLASSIFIER)
    corpus, store = Corpus.load(paths.CLASS_CORPUS), FeatureStore(paths.CLASS_FEATURES)
    results = evaluate_adapter(bundle.head, corpus, store, bundle.anchors, settings.comparison, settings.seed)
    CLASS_RESULTS.save_json(paths.CLASS_RESULTS, results)
    return {"adapter": results["metrics"]}


if __name__ == "__main__":
    main()
