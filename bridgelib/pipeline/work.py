"""State that outlives a stage's outputs, which DVC deletes before each run. All of it can be deleted safely."""

import json
import os
from pathlib import Path
from typing import Any

from bridgelib.core.formats import replacing, write_json

# In a queued or --temp experiment, DVC_ROOT is the real project and the working directory is a copy.
ROOT = Path(os.environ.get("DVC_ROOT", ".")).resolve()
WORK = ROOT / ".work"
FEATURE_POOL, CHECKPOINTS = WORK / "features", WORK / "checkpoints"


def checkpoint(stage: str, fingerprint: str) -> Path:
    return CHECKPOINTS / f"{stage}-{fingerprint[:16]}.safetensors"


def other_machines(checkpoint: Path, machine: dict[str, Any]) -> list[dict[str, Any]]:
    """Those that have worked on this checkpoint, apart from `machine`, which is about to."""
    note = checkpoint.with_suffix(".json")
    earlier = json.loads(note.read_bytes()) if checkpoint.exists() and note.exists() else []
    others = [one for one in earlier if one != machine]
    write_json(note, [*others, machine])
    return others


def retire(path: Path) -> None:
    """Under DVC a checkpoint stays until a later stage starts, because only then has DVC kept the result."""
    path.with_suffix(".json").unlink(missing_ok=True)
    if "DVC_STAGE" not in os.environ:
        path.unlink(missing_ok=True)
    elif path.exists():
        path.with_suffix(".finished").touch()


def tidy(stage: str) -> None:
    """Drop what DVC's cache has since taken over."""
    for marker in CHECKPOINTS.glob("*.finished"):
        if not marker.name.startswith(f"{stage}-"):
            marker.with_suffix(".safetensors").unlink(missing_ok=True)
            marker.unlink(missing_ok=True)
    if shards := [shard for shard in FEATURE_POOL.rglob("*.parquet") if not shard.is_symlink()]:
        objects = _dvc_cache() / "files" / "md5"
        for shard in shards:
            if (cached := objects / shard.stem[:2] / shard.stem[2:]).exists():
                with replacing(shard) as scratch:
                    scratch.symlink_to(os.path.relpath(cached, shard.parent))


def _dvc_cache() -> Path:
    from dvc.config import Config

    return Path(Config(str(ROOT / ".dvc"))["cache"].get("dir", ROOT / ".dvc" / "cache"))
