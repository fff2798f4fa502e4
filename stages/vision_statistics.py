"""Measure the training images' shuffled patch tokens."""

from dataclasses import dataclass

from bridgelib.compute.settings import RuntimeSettings
from bridgelib.connector.grid import ConnectorSettings
from bridgelib.corpus.table import load_images
from bridgelib.features.store import FeatureStore
from bridgelib.statistics.settings import StatisticsSettings
from bridgelib.statistics.vision import vision_spectrum
from stages.harness import paths
from stages.harness.stage import Job, Metrics, parallel_stage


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
    if job.ranks.leads:
        spectrum.save(paths.VISION_STATS)
    return {"rank": len(spectrum.deviations), "mean_norm": spectrum.mean_norm}


if __name__ == "__main__":
    main()
