"""Measure the training images' shuffled patch tokens."""

from dataclasses import dataclass

from bridgelib.captioning.settings import ConnectorSettings, StatisticsSettings
from bridgelib.captioning.statistics.vision import vision_spectrum
from bridgelib.core.settings import RuntimeSettings
from bridgelib.data.corpus import load_images
from bridgelib.data.features.store import FeatureStore
from bridgelib.pipeline import paths
from bridgelib.pipeline.stage import Job, Metrics, parallel_stage


@dataclass
class Settings:
    statistics: StatisticsSettings
    connector: ConnectorSettings
    runtime: RuntimeSettings


@parallel_stage
def main(settings: Settings, job: Job) -> Metrics:
    images = [image.hash for image in load_images(paths.CAPTION_CORPUS) if image.split == "train"]
    spectrum = vision_spectrum(
        FeatureStore(paths.CAPTION_FEATURES), images, settings.connector.shuffle, settings.statistics, job.ranks
    )
    if job.ranks.is_main:
        spectrum.save(paths.VISION_STATS)
    return {"rank": len(spectrum.deviations), "mean_norm": spectrum.mean_norm}


if __name__ == "__main__":
    main()
