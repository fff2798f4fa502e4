"""Read, check and split the labelled images."""

from collections import Counter
from pathlib import Path

from bridgelib.data.demo.digits import write_digits
from bridgelib.data.prepare import prepare_classes
from bridgelib.data.settings import DEMO
from bridgelib.pipeline import links, paths
from bridgelib.pipeline.stage import HalfIsOff, Job, Metrics, stage
from stages.preparation import Settings, reachable


@stage
def main(settings: Settings, job: Job) -> Metrics:
    data, demo = reachable(settings.data), settings.data.classes == DEMO
    if not data.uses(data.classes):
        raise HalfIsOff
    for output in (paths.DEMO_DIGITS, paths.UNPACKED_CLASSES):
        output.mkdir(parents=True)  # DVC needs them even where they stay empty.
    source = write_digits(paths.DEMO_DIGITS) if demo else Path(str(data.classes))
    prepared = prepare_classes(source, data, paths.UNPACKED_CLASSES.absolute())
    prepared.corpus.save(paths.CLASS_CORPUS)
    links.watch(paths.CLASS_SOURCE, prepared.sources, given=data.classes)
    links.watch(paths.CLASS_IMAGES, prepared.images, prepared.root, given=data.images or data.classes)
    names = [Path(data.class_names).expanduser()] if data.class_names else []
    links.watch(paths.CLASS_NAMES, names, given=data.class_names)
    return {"images": Counter(image.split for image in prepared.corpus.images)}


if __name__ == "__main__":
    main()
