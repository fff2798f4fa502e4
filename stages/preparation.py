"""What the two prepare stages share."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bridgelib.data.settings import DEMO, DataSettings
from bridgelib.pipeline.work import ROOT

_PATHS = ("captions", "images", "classes", "class_names")


@dataclass
class Settings:
    data: DataSettings


def reachable(data: DataSettings) -> DataSettings:
    """Experiments and `bridgelib verify` run in a copy of the project. Data that it lacks is read from the original."""
    original = Path(os.environ.get("BRIDGELIB_DATA_ROOT", ROOT))

    def lacking(path: str | None) -> bool:
        if not path or path == DEMO or original == Path.cwd():
            return False
        return (original / path).exists() and (os.path.normpath(path).startswith("..") or not os.path.exists(path))

    given = {key: getattr(data, key) for key in _PATHS}
    moved: dict[str, Any] = {key: str(original / path) for key, path in given.items() if lacking(path)}
    return replace(data, **moved)
