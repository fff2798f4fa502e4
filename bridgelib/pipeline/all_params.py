"""The settings of the stages that record every param. Each section is checked by the stage that uses it."""

from dataclasses import make_dataclass
from typing import Any

from bridgelib.pipeline.declaration import PARAMS, read_params

Settings: Any = make_dataclass("Settings", [(key, Any) for key in (read_params() if PARAMS.exists() else ())])
