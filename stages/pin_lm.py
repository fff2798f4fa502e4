"""Name the language model exactly, download it, and check that the texts fit it."""

from dataclasses import dataclass

from bridgelib.backbones.encoder.spec import EncoderSpec, FeatureSettings
from bridgelib.backbones.language.description import Description
from bridgelib.backbones.pinning import Backbone
from bridgelib.captioning.connectors.grid import ConnectorSettings
from bridgelib.captioning.preflight import require_texts_fit
from bridgelib.captioning.turns import Prompter, PromptSettings
from bridgelib.data.corpus import Corpus
from bridgelib.pipeline import links, paths
from bridgelib.pipeline.presets import Preset
from bridgelib.pipeline.stage import Job, stage


@dataclass
class Settings:
    lm: str
    trust_remote_code: bool
    features: FeatureSettings
    connector: ConnectorSettings
    prompt: PromptSettings


@stage
def main(settings: Settings, job: Job) -> None:
    backbone = Preset.named("lm", settings.lm).pin(paths.LM_FOLDER)
    lm = Description.load(backbone, trust_remote_code=settings.trust_remote_code)
    encoder = EncoderSpec.of(Backbone.load(paths.ENCODER), settings.features)
    corpus, prompter = Corpus.load(paths.CAPTION_CORPUS), Prompter.of(lm.tokenizer, settings.prompt)
    require_texts_fit(corpus, links.folder(paths.CAPTION_IMAGES), encoder, settings.connector.shuffle, prompter, lm)
    backbone.save(paths.LM)


if __name__ == "__main__":
    main()
