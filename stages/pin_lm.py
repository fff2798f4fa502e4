"""Name the language model exactly, download it, and check that the connector and the texts fit it."""

from dataclasses import dataclass

from bridgelib.backbones.encoder.settings import FeatureSettings
from bridgelib.backbones.encoder.spec import EncoderSpec
from bridgelib.backbones.language.description import Description
from bridgelib.backbones.pinning import Backbone
from bridgelib.captioning.preflight import planned_connector, require_texts_fit
from bridgelib.captioning.settings import ConnectorSettings, DecodeSettings, PromptSettings
from bridgelib.captioning.turns import Prompter
from bridgelib.data.corpus import Corpus
from bridgelib.pipeline import paths
from bridgelib.pipeline.inputs import images_folder
from bridgelib.pipeline.presets import Preset
from bridgelib.pipeline.stage import Job, stage


@dataclass
class Settings:
    lm: str
    trust_remote_code: bool
    init: str
    features: FeatureSettings
    connector: ConnectorSettings
    prompt: PromptSettings
    decode: DecodeSettings


@stage
def main(settings: Settings, job: Job) -> None:
    lm = Description.load(Preset.named("lm", settings.lm).pin(), trust_remote_code=settings.trust_remote_code)
    encoder = EncoderSpec.of(Backbone.load(paths.ENCODER), settings.features)
    connector = planned_connector(settings.init, settings.connector, encoder, lm)
    corpus, prompter = Corpus.load(paths.CAPTION_CORPUS), Prompter.of(lm, settings.prompt)
    root = images_folder(paths.CAPTIONS)
    require_texts_fit(corpus, root, encoder, connector, prompter, lm, settings.decode.max_tokens)
    lm.backbone.save(paths.LM)


if __name__ == "__main__":
    main()
