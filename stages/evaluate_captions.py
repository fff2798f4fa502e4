"""Score the captioner, and bundle it with its scores."""

from dataclasses import dataclass
from typing import Any

from bridgelib.captioning.connectors.grid import ConnectorSettings
from bridgelib.captioning.evaluation import evaluate_captioner
from bridgelib.captioning.model import CaptionModel
from bridgelib.captioning.search import DecodeSettings
from bridgelib.core.settings import RuntimeSettings
from bridgelib.data.corpus import Corpus
from bridgelib.data.features.store import FeatureStore
from bridgelib.inference.bundle import CAPTIONER, write_card
from bridgelib.inference.captioner import Captioner
from bridgelib.pipeline import paths
from bridgelib.pipeline.stage import Job, Metrics, parallel_stage
from bridgelib.report.results import CAPTION_RESULTS
from stages.language import load_lm


@dataclass
class Settings:
    decode: DecodeSettings
    connector: ConnectorSettings
    trust_remote_code: bool
    runtime: RuntimeSettings
    train: dict[str, Any]
    # These are for the model card.
    init: str
    align: dict[str, Any]
    lora: dict[str, Any]


@parallel_stage
def main(settings: Settings, job: Job) -> Metrics:
    lm = load_lm(settings, job)
    model, corpus = CaptionModel.load(paths.TUNED, lm), Corpus.load(paths.CAPTION_CORPUS)
    store, max_tokens = FeatureStore(paths.CAPTION_FEATURES), settings.train["max_tokens"]
    results = evaluate_captioner(model, corpus, store, settings.decode, settings.connector.tokens, max_tokens)
    if not job.ranks.is_main:
        return None
    CAPTION_RESULTS.save_json(paths.CAPTION_RESULTS, results)

    scores = results["systems"][settings.connector.tokens]["metrics"]
    Captioner.write(paths.CAPTIONER, model, settings.decode, low=settings.connector.low)
    write_card(
        paths.CAPTIONER,
        CAPTIONER,
        {"encoder": model.paired.encoder.backbone, "language model": lm.backbone},
        corpus,
        job.params,
        scores,
    )
    return {"captions": scores}


if __name__ == "__main__":
    main()
