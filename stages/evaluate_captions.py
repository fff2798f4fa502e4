"""Score the bundled captioner."""

from dataclasses import dataclass
from pathlib import Path

from bridgelib.captioning.evaluation import evaluate_captioner
from bridgelib.captioning.files import stored_tokenizer
from bridgelib.captioning.model import CaptionModel
from bridgelib.captioning.settings import ConnectorSettings, DecodeSettings, TrainSettings
from bridgelib.core.settings import RuntimeSettings
from bridgelib.data.corpus import Corpus
from bridgelib.data.features.store import FeatureStore
from bridgelib.inference.start import Start
from bridgelib.pipeline import paths
from bridgelib.pipeline.stage import Job, Metrics, parallel_stage
from bridgelib.pipeline.steps.language import load_lm
from bridgelib.report.results import CAPTION_RESULTS


@dataclass
class Settings:
    decode: DecodeSettings
    connector: ConnectorSettings
    train: TrainSettings
    trust_remote_code: bool
    runtime: RuntimeSettings


@parallel_stage
def main(settings: Settings, job: Job) -> Metrics:
    def load(folder: Path) -> CaptionModel:
        return CaptionModel.load(folder, load_lm(settings, job, stored_tokenizer(folder)))

    model, mode = load(paths.CAPTIONER), settings.connector.tokens
    corpus, store = Corpus.load(paths.CAPTION_CORPUS), FeatureStore(paths.CAPTION_FEATURES)
    untuned = None if Start.load(paths.START).is_fresh else lambda: load(paths.UNTUNED)
    results = evaluate_captioner(model, corpus, store, settings.decode, mode, settings.train.max_tokens, untuned)
    if job.ranks.is_main:
        CAPTION_RESULTS.save_json(paths.CAPTION_RESULTS, results)
    return {"captions": results["systems"][mode]["metrics"], "answers": (results["answers"] or {}).get("metrics", {})}


if __name__ == "__main__":
    main()
