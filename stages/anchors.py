"""Encode the class names with the text tower."""

from dataclasses import dataclass

from bridgelib.backbone import Backbone
from bridgelib.compute.runtime import take_over_process
from bridgelib.compute.settings import RuntimeSettings
from bridgelib.corpus.table import Corpus
from bridgelib.encoder.anchors import Anchors, AnchorSettings
from bridgelib.encoder.text import TextEncoder
from stages.harness import paths
from stages.harness.stage import Job, Metrics, stage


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
