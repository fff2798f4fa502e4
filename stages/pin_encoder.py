"""Name the encoder exactly, download it, and check that it has the features that are asked for."""

from dataclasses import dataclass

from bridgelib.backbones.encoder.settings import FeatureSettings
from bridgelib.backbones.encoder.spec import EncoderSpec
from bridgelib.pipeline import paths
from bridgelib.pipeline.presets import Preset
from bridgelib.pipeline.stage import Job, stage


@dataclass
class Settings:
    encoder: str
    features: FeatureSettings


@stage
def main(settings: Settings, job: Job) -> None:
    EncoderSpec.of(Preset.named("encoder", settings.encoder).pin(), settings.features).backbone.save(paths.ENCODER)


if __name__ == "__main__":
    main()
