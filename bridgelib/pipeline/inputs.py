"""The user's data, as the stages find it."""

import json
import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bridgelib.core.errors import BridgeError
from bridgelib.core.files import Files
from bridgelib.core.formats import digest, write_bytes
from bridgelib.data.settings import DEMO, DataSettings
from bridgelib.pipeline import paths
from bridgelib.pipeline.code import code_digest, read_modules
from bridgelib.pipeline.declaration import outputs
from bridgelib.pipeline.memo import Memo
from bridgelib.pipeline.params import checked_params
from bridgelib.pipeline.paths import Task

if TYPE_CHECKING:
    from bridgelib.data.sources import Source

_PATHS = ("captions", "images", "classes", "class_names", "unlabelled")
_RECORDS = ("dvc.lock", "dvc_plots", "mlflow.db", "mlruns")


def source_digest(task: Task, data: DataSettings) -> str | None:
    """Of what the task's reader reads; None if the task is off. The reader runs only if what it saw has changed."""
    if not data.uses(given := getattr(data, task.name)):
        return None
    if given == DEMO:
        note_images(task, task.demo / "images" if task == paths.CAPTIONS else task.demo)
        # The demo's own files follow from the stage's code. These settings say how they are read.
        names = data.class_names if task == paths.CLASSES else None
        return digest(
            [DEMO, data.images, asdict(data.columns), names and Files().content_hash(os.path.expanduser(names))]
        )

    def look(files: Files) -> dict[str, Any]:
        source = read(task, data, files, unpacks=False)
        return {"digest": source.digest(), "root": source.root, "unlabelled": source.pool_paths()}

    key = [asdict(_reachable(data)), os.getcwd(), code_digest("bridgelib.data.sources", read_modules())]
    found = memo(task, data).recall(key, look)
    note_images(task, found["root"], found["unlabelled"])
    return str(found["digest"])


def memo(task: Task, data: DataSettings) -> Memo:
    given = os.path.abspath(os.path.expanduser(getattr(_reachable(data), task.name)))
    # A search for images and tables must not stray into what the pipeline itself writes.
    ours = {Path(*out.parts[:2]) for out in outputs()} | set(map(Path, _RECORDS))
    paths.WATCHED.parent.mkdir(exist_ok=True)  # If it came later, a search that passed here would have to run again.
    return Memo(task.name, given, hidden=[str(root / path) for path in ours for root in (Path.cwd(), paths.ROOT)])


def read(task: Task, data: DataSettings, files: Files, *, unpacks: bool) -> Source:
    from bridgelib.data.record import Reading
    from bridgelib.data.sources import read_source

    data = _reachable(data)
    reading = Reading(task.name, data, task.unpacked.absolute(), files, unpacks)
    source = read_source(Path(getattr(data, task.name)), reading)
    seen = (os.path.dirname(path) for path, state in files.seen["states"].items() if state.startswith("file"))
    real_outputs = {out.resolve(): out for out in outputs()}
    for folder in map(Path, map(os.path.realpath, set(seen))):
        if out := next(filter(None, map(real_outputs.get, (folder, *folder.parents))), None):
            raise BridgeError(
                f"data.{task.name} reads from {out}, which DVC deletes before a stage. Copy it elsewhere."
            )
    return source


def images_folder(task: Task) -> Path:
    """Where a corpus's file names start from. It differs between machines, so no output holds it."""
    if not _note(task).exists():
        source_digest(task, checked_params().data)
    return Path(os.fsdecode(_note(task).read_bytes()))


def unlabelled_paths(task: Task) -> dict[str, str]:
    """By hash. These too differ between machines."""
    if not _note(task, "unlabelled").exists():
        source_digest(task, checked_params().data)
    return dict(json.loads(_note(task, "unlabelled").read_bytes()))


def note_images(task: Task, folder: str | Path, unlabelled: dict[str, str] | None = None) -> None:
    write_bytes(_note(task), os.fsencode(folder))
    write_bytes(_note(task, "unlabelled"), json.dumps(unlabelled or {}).encode())


def _note(task: Task, subject: str = "folder") -> Path:
    return Path(paths.WORK.name, f"{task.name}-{subject}")  # An experiment's copy of the project has its own.


def in_original(path: str) -> str:
    """Experiments and `bridgelib verify` run in a copy of the project. What it lacks is read from the original."""
    original = Path(os.environ.get("BRIDGELIB_DATA_ROOT", paths.ROOT))
    lacking = os.path.normpath(path).startswith("..") or not os.path.exists(path)
    return str(original / path) if lacking and original != Path.cwd() and (original / path).exists() else path


def _reachable(data: DataSettings) -> DataSettings:
    given = {key: getattr(data, key) for key in _PATHS}
    moved: dict[str, Any] = {key: in_original(path) for key, path in given.items() if path and path != DEMO}
    return replace(data, **moved)
