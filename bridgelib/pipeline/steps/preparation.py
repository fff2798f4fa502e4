"""What the two prepare stages do."""

import json
import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from bridgelib.core.errors import BridgeError
from bridgelib.data.prepare import prepare
from bridgelib.data.record import Reading
from bridgelib.data.settings import DEMO, DataSettings
from bridgelib.data.sources import read_source
from bridgelib.data.summary import summary
from bridgelib.pipeline import inputs
from bridgelib.pipeline.paths import Task
from bridgelib.pipeline.program import under_dvc
from bridgelib.pipeline.stage import Metrics

logger = logging.getLogger(__name__)


@dataclass
class Settings:
    data: DataSettings


def prepare_task(task: Task, data: DataSettings, write_demo: Callable[[Path], Path]) -> Metrics:
    """`write_demo` fills a folder with the demo's data, and returns its source."""
    if not (given := getattr(data, task.name)):
        raise BridgeError(f"data.{task.name} is null, so there is nothing to prepare.")
    for output in (task.demo, task.unpacked):
        output.mkdir(parents=True)  # DVC needs them even where they stay empty.
    if given == DEMO:
        source = read_source(write_demo(task.demo), Reading(task.name, data, task.unpacked.absolute()))
    else:
        source = inputs.read(task, data, inputs.memo(task, data).files, unpacks=True)
        if under_dvc() and source.digest() != json.loads(task.watched.read_bytes())["source"]:
            raise BridgeError(f"data.{task.name} has changed since the stage `watch` ran. Run `dvc repro`.")
    inputs.note_images(task, source.root, source.pool_paths())
    prepared = prepare(source)
    prepared.corpus.save(task.corpus)
    logger.info("%s", summary(prepared))
    return {"images": Counter(image.split for image in prepared.corpus.images)}
