"""Build the starting weights: a connector from the two sides' statistics, or a whole captioner that `init` names."""

from dataclasses import dataclass

from bridgelib.backbones.pinning import Backbone
from bridgelib.captioning.connectors.start import start_connector
from bridgelib.captioning.settings import ConnectorSettings, PromptSettings
from bridgelib.captioning.statistics.spectrum import Spectrum
from bridgelib.core.formats import OFF, Format
from bridgelib.inference.pairing import write_untuned
from bridgelib.inference.start import Start
from bridgelib.pipeline import paths
from bridgelib.pipeline.stage import Job, Metrics, stage
from bridgelib.pipeline.start import bundle_folder


@dataclass
class Settings:
    init: str
    connector: ConnectorSettings
    prompt: PromptSettings
    seed: int


@stage
def main(settings: Settings, job: Job) -> Metrics:
    paths.UNTUNED.mkdir(parents=True)
    if (start := Start.load(paths.START)).is_fresh:
        vision, language = Spectrum.load(paths.VISION_STATS), Spectrum.load(paths.LANGUAGE_STATS)
        connector = start_connector(settings.init, vision, language, settings.connector, settings.seed)
        connector.save(paths.INITIAL_CONNECTOR)
        return {"parameters": sum(weight.numel() for weight in connector.module.parameters())}

    write_untuned(start, bundle_folder(settings.init), Backbone.load(paths.LM), settings.prompt.text, paths.UNTUNED)
    Format(OFF, 1).save_arrays(paths.INITIAL_CONNECTOR, {}, {})
    return None


if __name__ == "__main__":
    main()
