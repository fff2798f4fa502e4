"""Encode the classes' images, labelled or not. The classifier needs only their pooled embeddings."""

from dataclasses import dataclass

from bridgelib.backbones.encoder.settings import FeatureSettings
from bridgelib.backbones.encoder.spec import EncoderSpec
from bridgelib.backbones.pinning import Backbone
from bridgelib.core.settings import RuntimeSettings
from bridgelib.pipeline import paths
from bridgelib.pipeline.stage import Job, Metrics, parallel_stage
from bridgelib.pipeline.steps.extraction import extract_task


@dataclass
class Settings:
    features: FeatureSettings
    runtime: RuntimeSettings


@parallel_stage
def main(settings: Settings, job: Job) -> Metrics:
    spec = EncoderSpec.of(Backbone.load(paths.ENCODER), settings.features)
    return extract_task(paths.CLASSES, spec, settings.runtime, job, patches=False)


if __name__ == "__main__":
    main()
