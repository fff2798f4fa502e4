"""Name the encoder exactly, download it, and check that it has the features that are asked for."""

from dataclasses import dataclass

from bridgelib.backbones.encoder.settings import FeatureSettings
from bridgelib.backbones.encoder.spec import EncoderSpec, require_siglip
from bridgelib.backbones.presets import preset_named
from bridgelib.pipeline import paths
from bridgelib.pipeline.presets import project_presets
from bridgelib.pipeline.stage import Job, stage


@dataclass
class Settings:
    encoder: str
    features: FeatureSettings


@stage
def main(settings: Settings, job: Job) -> None:
    require_siglip(backbone := preset_named(project_presets(), "encoder", settings.encoder).pin())
    EncoderSpec.of(backbone, settings.features).backbone.save(paths.ENCODER)


if __name__ == "__main__":
    main()
