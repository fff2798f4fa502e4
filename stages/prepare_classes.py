"""Read, check and split the labelled images."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from bridgelib.corpus.digits import write_digits
from bridgelib.corpus.prepare import prepare_classes
from bridgelib.corpus.settings import DEMO, DataSettings
from stages.harness import links, paths, work
from stages.harness.stage import HalfIsOff, Job, Metrics, stage


@dataclass
class Settings:
    data: DataSettings


@stage
def main(settings: Settings, job: Job) -> Metrics:
    data, demo = settings.data, settings.data.classes == DEMO
    if not data.uses(data.classes):
        raise HalfIsOff
    source = write_digits(paths.DEMO_DIGITS) if demo else Path(str(data.classes))
    prepared = prepare_classes(source, data, work.UNPACKED / "classes")
    prepared.corpus.save(paths.CLASS_CORPUS)
    links.watch(paths.CLASS_SOURCE, prepared.sources)
    links.watch(paths.CLASS_IMAGES, prepared.images, prepared.root)
    links.watch(paths.CLASS_NAMES, [Path(data.class_names).expanduser()] if data.class_names else [])
    return {"images": Counter(image.split for image in prepared.corpus.images)}


if __name__ == "__main__":
    main()
