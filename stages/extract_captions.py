"""Encode the captioned images: patch features and pooled embeddings."""

from dataclasses import dataclass

from bridgelib.backbones.encoder.spec import EncoderSpec
from bridgelib.core.settings import RuntimeSettings
from bridgelib.pipeline import paths
from bridgelib.pipeline.stage import Job, Metrics, parallel_stage
from bridgelib.pipeline.steps.extraction import extract_task


@dataclass
class Settings:
    runtime: RuntimeSettings


@parallel_stage
def main(settings: Settings, job: Job) -> Metrics:
    spec = EncoderSpec.load(paths.CAPTION_ENCODER)
    return extract_task(paths.CAPTIONS, spec, settings.runtime, job, patches=True)


if __name__ == "__main__":
    main()
