"""Encode the class names with the text tower."""

from dataclasses import dataclass

from bridgelib.adapter.anchors import Anchors
from bridgelib.adapter.settings import AnchorSettings
from bridgelib.backbones.encoder.text import TextEncoder
from bridgelib.backbones.pinning import Backbone
from bridgelib.core.runtime import take_over_process
from bridgelib.core.settings import RuntimeSettings
from bridgelib.data.corpus import Corpus
from bridgelib.pipeline import paths
from bridgelib.pipeline.stage import Job, Metrics, stage


@dataclass
class Settings:
    anchors: AnchorSettings
    runtime: RuntimeSettings


@stage
def main(settings: Settings, job: Job) -> Metrics:
    encoder, names = Backbone.load(paths.ENCODER), Corpus.load(paths.CLASS_CORPUS).notes["names"]
    tower = TextEncoder(encoder, take_over_process(settings.runtime))
    Anchors.of(names, settings.anchors.templates, encoder, tower.encode).save(paths.ANCHORS)
    return {"classes": len(names)}


if __name__ == "__main__":
    main()
