"""What the two extraction stages share."""

from dataclasses import dataclass
from pathlib import Path

from bridgelib.backbones.encoder.spec import EncoderSpec, FeatureSettings
from bridgelib.backbones.pinning import Backbone
from bridgelib.core.runtime import take_over_process
from bridgelib.core.settings import RuntimeSettings
from bridgelib.data.corpus import load_images
from bridgelib.data.features.extraction import extract
from bridgelib.pipeline import links, paths, work
from bridgelib.pipeline.stage import Job, Metrics


@dataclass
class Settings:
    features: FeatureSettings
    runtime: RuntimeSettings


def extract_corpus(settings: Settings, job: Job, corpus: Path, link: Path, store: Path, *, patches: bool) -> Metrics:
    spec = EncoderSpec.of(Backbone.load(paths.ENCODER), settings.features)
    root = links.folder(link)
    images = {image.hash: root / image.file for image in load_images(corpus)}
    pool = work.FEATURE_POOL / job.declaration.library_digest()[:16]
    encoded = extract(images, spec, take_over_process(settings.runtime, job.ranks), store, pool, patches=patches)
    return {"images": len(images), "encoded": encoded}
