"""What `init` means for a project's stages."""

from pathlib import Path

from bridgelib.captioning.settings import STARTS
from bridgelib.core.errors import BridgeError
from bridgelib.core.formats import Format
from bridgelib.inference.start import Start
from bridgelib.pipeline.declaration import outputs
from bridgelib.pipeline.inputs import in_original
from bridgelib.pipeline.params import Params

RECIPE_FORMAT = Format("recipe", 1)
_FOR_A_FRESH_START = ("language_statistics", "vision_statistics", "align")


def why_not_needed(stage: str, params: Params) -> str | None:
    if params.init in STARTS:
        return None
    if stage == "pin_encoder" and not params.data.uses(params.data.classes):
        return f"{params.init} brings its own encoder"
    return f"{params.init} has a trained connector" if stage in _FOR_A_FRESH_START else None


def bundle_folder(init: str) -> Path:
    return Path(in_original(init)).expanduser()


def bundle_start(init: str) -> Start:
    start = Start.of_bundle(bundle_folder(init))
    if out := next((out for out in outputs() if Path(init).resolve().is_relative_to(out.resolve())), None):
        raise BridgeError(f"init reads from {out}, which DVC deletes before a stage. Copy it elsewhere.")
    return start
