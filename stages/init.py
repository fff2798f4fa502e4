"""Build the connector's starting weights from the two sides' statistics."""

from dataclasses import dataclass

from bridgelib.captioning.connectors.start import start_connector
from bridgelib.captioning.settings import ConnectorSettings
from bridgelib.captioning.statistics.spectrum import Spectrum
from bridgelib.pipeline import paths
from bridgelib.pipeline.stage import Job, Metrics, stage


@dataclass
class Settings:
    init: str
    connector: ConnectorSettings
    seed: int


@stage
def main(settings: Settings, job: Job) -> Metrics:
    vision, language = Spectrum.load(paths.VISION_STATS), Spectrum.load(paths.LANGUAGE_STATS)
    connector = start_connector(settings.init, vision, language, settings.connector, settings.seed)
    connector.save(paths.INITIAL_CONNECTOR)
    return {"parameters": sum(weight.numel() for weight in connector.module.parameters())}


if __name__ == "__main__":
    main()
