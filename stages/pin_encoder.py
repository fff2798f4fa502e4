"""Name the encoder exactly, and download it."""

from dataclasses import dataclass

from bridgelib.backbones.encoder.spec import is_naflex
from bridgelib.pipeline import paths
from bridgelib.pipeline.presets import Preset
from bridgelib.pipeline.stage import Job, stage


@dataclass
class Settings:
    encoder: str


@stage
def main(settings: Settings, job: Job) -> None:
    backbone = Preset.named("encoder", settings.encoder).pin(paths.ENCODER_FOLDER)
    is_naflex(backbone)  # refuses what is no SigLIP at all
    backbone.save(paths.ENCODER)


if __name__ == "__main__":
    main()
