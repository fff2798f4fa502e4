"""What the stages that run the language model share."""

from typing import Protocol

from bridgelib.backbones.language.model import LanguageModel
from bridgelib.backbones.pinning import Backbone
from bridgelib.core.runtime import take_over_process
from bridgelib.core.settings import RuntimeSettings
from bridgelib.pipeline import paths
from bridgelib.pipeline.stage import Job


class _Settings(Protocol):
    runtime: RuntimeSettings
    trust_remote_code: bool


def load_lm(settings: _Settings, job: Job) -> LanguageModel:
    runtime = take_over_process(settings.runtime, job.ranks)
    return LanguageModel.load(Backbone.load(paths.LM), runtime, trust_remote_code=settings.trust_remote_code)
