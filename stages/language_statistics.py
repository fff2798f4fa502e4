"""Measure the language model's embedding rows."""

from dataclasses import dataclass

from bridgelib.backbones.presets import preset_named
from bridgelib.captioning.settings import StatisticsSettings
from bridgelib.captioning.statistics.language import language_spectrum
from bridgelib.core.settings import RuntimeSettings
from bridgelib.pipeline import paths
from bridgelib.pipeline.presets import project_presets
from bridgelib.pipeline.stage import Job, Metrics, stage
from bridgelib.pipeline.steps.language import load_lm


@dataclass
class Settings:
    lm: str
    trust_remote_code: bool
    statistics: StatisticsSettings
    runtime: RuntimeSettings


@stage
def main(settings: Settings, job: Job) -> Metrics:
    lm = load_lm(settings, job)
    preset = preset_named(project_presets(), "lm", settings.lm)
    spectrum = language_spectrum(lm, settings.statistics.rank, preset.min_row_norm)
    spectrum.save(paths.LANGUAGE_STATS)
    return {"rank": len(spectrum.deviations), "mean_norm": spectrum.mean_norm}


if __name__ == "__main__":
    main()
