"""What the stages that run the language model share."""

import logging
import shutil
from pathlib import Path
from typing import Protocol

from bridgelib.backbones.language.model import LanguageModel
from bridgelib.backbones.language.stored_tokenizer import StoredTokenizer
from bridgelib.backbones.pinning import Backbone
from bridgelib.core.runtime import take_over_process
from bridgelib.core.settings import RuntimeSettings
from bridgelib.pipeline import paths
from bridgelib.pipeline.stage import Job
from bridgelib.report.results import CURVE

logger = logging.getLogger(__name__)


class _Settings(Protocol):
    runtime: RuntimeSettings
    trust_remote_code: bool


def load_lm(settings: _Settings, job: Job, tokenizer: StoredTokenizer | None = None) -> LanguageModel:
    runtime, trusted = take_over_process(settings.runtime, job.ranks), settings.trust_remote_code
    return LanguageModel.load_quickly(Backbone.load(paths.LM), runtime, trust_remote_code=trusted, tokenizer=tokenizer)


def pass_on(stage: str, source: Path, target: Path, curve: Path, job: Job) -> None:
    """What a training stage does when it has no epochs."""
    if job.ranks.is_main:
        logger.info("%s does not apply: %s.epochs is 0, so the model goes on as it is.", stage, stage)
        shutil.copytree(source, target)
        CURVE.save_json(curve, {})
