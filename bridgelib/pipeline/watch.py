"""Digests of what DVC cannot take as a dependency: users' data and models, code without its comments, and packages.

The first stage always runs, and writes each digest as a small file. The other stages depend on those files, so DVC
never handles a user's own. Run as a module, this prints each file's MD5 and writes none.
"""

import hashlib
import json
import re
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

from bridgelib.backbones.pinning import folder_revision
from bridgelib.backbones.presets import Preset, Presets, preset_named
from bridgelib.core.errors import BridgeError
from bridgelib.core.formats import json_bytes
from bridgelib.inference.start import BUNDLE, FRESH, kind_of_start
from bridgelib.pipeline import inputs, own_stages, paths, start
from bridgelib.pipeline.code import code_digest, read_modules
from bridgelib.pipeline.declaration import declarations
from bridgelib.pipeline.memo import Memo
from bridgelib.pipeline.params import Params, checked_params
from bridgelib.pipeline.presets import project_presets
from bridgelib.pipeline.program import clear_errors

# The line that `bridgelib init` writes. A requirement on a Git commit has its version in a comment.
_PIN = re.compile(r"^bridgelib(?![\w.-]).*?(?:==|  # )(\d\S*).*$", re.MULTILINE)


def digests() -> dict[Path, bytes]:
    """Each file's content. Settings are checked on the way."""
    if (pinned := pinned_release(Path())) not in (None, installed := metadata.version("bridgelib")):
        raise BridgeError(
            f"This project is for bridgelib {pinned}, and {installed} is installed. Run `bridgelib upgrade` to move "
            f"the project to it, or `pip install -r {paths.REQUIREMENTS}` to stay."
        )
    own_stages.require_keys_are_read()
    params, modules, presets = checked_params(), read_modules(), project_presets()
    found: dict[Path, Any] = {task.watched: {"source": inputs.source_digest(task, params.data)} for task in paths.TASKS}
    unused = start.why_not_needed("pin_encoder", params)
    found[paths.WATCHED_ENCODER] = {} if unused else _model(preset_named(presets, "encoder", params.encoder))
    kind = kind_of_start(params.init, start.bundle_folder(params.init), presets)
    found[paths.WATCHED_LM] = _language_model(kind, params, presets) if params.data.uses(params.data.captions) else {}
    found[paths.WATCHED_OWN_STAGES] = {"inputs": own_stages.inputs_digest()}
    for name in declarations().keys() - {"watch"}:
        found[paths.WATCHED_CODE / f"{name}.json"] = code_digest(f"stages.{name}", modules)
    return {path: json_bytes(content) for path, content in found.items()}


def pinned_release(project: Path) -> str | None:
    """The release that the project's dvc.yaml and params.yaml are from."""
    path = project / paths.REQUIREMENTS
    return pin[1] if path.exists() and (pin := _PIN.search(path.read_text("utf-8", "replace"))) else None


def _language_model(kind: str, params: Params, presets: Presets) -> dict[str, Any]:
    """Or the start that brings one."""
    if kind == BUNDLE:
        return asdict(start.bundle_start(params.init))
    return _model(preset_named(presets, *(("lm", params.lm) if kind == FRESH else ("init", params.init))))


def _model(preset: Preset) -> dict[str, Any]:
    """A folder's path is among the params, and only what it holds is added here."""
    if not (folder := Path(preset.id).expanduser().absolute()).is_dir():
        return asdict(preset)
    revision = Memo("model", str(folder)).recall(None, lambda files: folder_revision(folder, files))
    return {"revision": revision, "min_row_norm": preset.min_row_norm}


if __name__ == "__main__":
    with clear_errors("watch"):
        md5s = {str(path): hashlib.md5(text, usedforsecurity=False).hexdigest() for path, text in digests().items()}
        print(json.dumps(md5s))
