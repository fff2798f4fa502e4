"""Measure the language model's embedding rows."""

from dataclasses import dataclass

from bridgelib.compute.settings import RuntimeSettings
from bridgelib.statistics.language import language_spectrum
from bridgelib.statistics.settings import StatisticsSettings
from stages.harness import paths
from stages.harness.presets import Preset
from stages.harness.stage import Job, Metrics, stage
from stages.language import load_lm


@dataclass
class Settings:
    lm: str
    trust_remote_code: bool
    statistics: StatisticsSettings
    runtime: RuntimeSettings


@stage
def main(settings: Settings, job: Job) -> Metrics:
    lm = load_lm(settings, job)
    spectrum = language_spectrum(lm, settings.statistics.rank, Preset.named("lm", settings.lm).min_row_norm)
    spectrum.save(paths.LANGUAGE_STATS)
    return {"rank": len(spectrum.deviations), "mean_norm": spectrum.mean_norm}


if __name__ == "__main__":
    main()
