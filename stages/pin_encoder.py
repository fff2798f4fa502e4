"""Name the encoder exactly, and download it."""

from dataclasses import dataclass

from bridgelib.encoder.spec import is_naflex
from stages.harness import paths
from stages.harness.presets import Preset
from stages.harness.stage import Job, stage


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
