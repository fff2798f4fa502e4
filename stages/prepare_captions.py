"""Read, check and split the captioned images."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from bridgelib.corpus.prepare import prepare_captions
from bridgelib.corpus.scenes import draw_scenes
from bridgelib.corpus.settings import DEMO, DataSettings
from stages.harness import links, paths, work
from stages.harness.stage import HalfIsOff, Job, Metrics, stage


@dataclass
class Settings:
    data: DataSettings


@stage
def main(settings: Settings, job: Job) -> Metrics:
    data, demo = settings.data, settings.data.captions == DEMO
    if not data.uses(data.captions):
        raise HalfIsOff
    source = draw_scenes(paths.DEMO_SCENES, data.seed) if demo else Path(str(data.captions))
    prepared = prepare_captions(source, data, work.UNPACKED / "captions")
    prepared.corpus.save(paths.CAPTION_CORPUS)
    links.watch(paths.CAPTION_SOURCE, prepared.sources)
    links.watch(paths.CAPTION_IMAGES, prepared.images, prepared.root)
    return {"images": Counter(image.split for image in prepared.corpus.images)}


if __name__ == "__main__":
    main()
