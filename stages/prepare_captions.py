"""Read, check and split the captioned images."""

from collections import Counter
from pathlib import Path

from bridgelib.data.demo.scenes import draw_scenes
from bridgelib.data.prepare import prepare_captions
from bridgelib.data.settings import DEMO
from bridgelib.pipeline import links, paths
from bridgelib.pipeline.stage import HalfIsOff, Job, Metrics, stage
from stages.preparation import Settings, reachable


@stage
def main(settings: Settings, job: Job) -> Metrics:
    data, demo = reachable(settings.data), settings.data.captions == DEMO
    if not data.uses(data.captions):
        raise HalfIsOff
    for output in (paths.DEMO_SCENES, paths.UNPACKED_CAPTIONS):
        output.mkdir(parents=True)  # DVC needs them even where they stay empty.
    source = draw_scenes(paths.DEMO_SCENES, data.seed) if demo else Path(str(data.captions))
    prepared = prepare_captions(source, data, paths.UNPACKED_CAPTIONS.absolute())
    prepared.corpus.save(paths.CAPTION_CORPUS)
    links.watch(paths.CAPTION_SOURCE, prepared.sources, given=data.captions)
    links.watch(paths.CAPTION_IMAGES, prepared.images, prepared.root, given=data.images or data.captions)
    return {"images": Counter(image.split for image in prepared.corpus.images)}


if __name__ == "__main__":
    main()
