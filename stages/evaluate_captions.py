"""Score the captioner, and bundle it with its scores."""

from dataclasses import dataclass

from bridgelib.backbone import Backbone
from bridgelib.captioning.model import CaptionModel
from bridgelib.captioning.search import DecodeSettings
from bridgelib.compute.runtime import RuntimeSettings, take_over_process
from bridgelib.connector.grid import ConnectorSettings
from bridgelib.corpus.table import Corpus
from bridgelib.evaluation.captions import evaluate_captioner
from bridgelib.evaluation.results import CAPTION_RESULTS
from bridgelib.features.store import FeatureStore
from bridgelib.inference.bundle import CAPTIONER, write_card
from bridgelib.inference.captioner import Captioner
from bridgelib.language.model import LanguageModel
from stages.harness import paths
from stages.harness.stage import Job, Metrics, stage


@dataclass
class Settings:
    decode: DecodeSettings
    connector: ConnectorSettings
    trust_remote_code: bool
    runtime: RuntimeSettings
    # These are for the model card.
    init: str
    align: dict[str, float | int]
    train: dict[str, float | int]
    lora: dict[str, float | int]


@stage
def main(settings: Settings, job: Job) -> Metrics:
    lm = LanguageModel.load(
        Backbone.load(paths.LM), take_over_process(settings.runtime), trust_remote_code=settings.trust_remote_code
    )
    model, corpus = CaptionModel.load(paths.TUNED, lm), Corpus.load(paths.CAPTION_CORPUS)
    results = evaluate_captioner(
        model, corpus, FeatureStore(paths.CAPTION_FEATURES), settings.decode, settings.connector.tokens
    )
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
