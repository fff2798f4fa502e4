"""State that outlives a stage's outputs, which DVC deletes before each run. All of it can be deleted safely."""

import json
import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from bridgelib.core.errors import BridgeError
from bridgelib.core.formats import Format, replacing, write_json
from bridgelib.pipeline.paths import ROOT, TASKS, WORK

FEATURE_POOL, CHECKPOINTS = WORK / "features", WORK / "checkpoints"
ENCODING = Format("encoding", 1)


def checkpoint(stage: str, fingerprint: str) -> Path:
    return CHECKPOINTS / f"{stage}-{fingerprint[:16]}.safetensors"


def other_machines(checkpoint: Path, machine: dict[str, Any]) -> list[dict[str, Any]]:
    """Those that have worked on this checkpoint, apart from `machine`, which is about to."""
    note = checkpoint.with_suffix(".json")
    earlier: list[dict[str, Any]] = []
    with suppress(OSError, ValueError):
        earlier = json.loads(note.read_bytes()) if checkpoint.exists() else []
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
    for shard in FEATURE_POOL.rglob("*.parquet"):
        if not shard.is_symlink():
            _link_to_cache(shard)


def pool_recorded_features() -> None:
    """Put the features that DVC has pulled or checked out into the pool, before it deletes them to extract again."""
    for task in TASKS:
        with suppress(BridgeError):  # There are none yet, or the task is off.
            encoding = ENCODING.load_json(task.encoding)
            for shard in (FEATURE_POOL / encoding["pool"] / f"{md5}.parquet" for md5 in encoding["shards"]):
                if not shard.exists():
                    _link_to_cache(shard)


def _link_to_cache(shard: Path) -> None:
    if (cached := _dvc_cache() / "files" / "md5" / shard.stem[:2] / shard.stem[2:]).exists():
        with replacing(shard) as scratch:
            scratch.symlink_to(os.path.relpath(cached.resolve(), shard.parent.resolve()))


@cache
def _dvc_cache() -> Path:
    from dvc.config import Config

    return Path(Config(str(ROOT / ".dvc"))["cache"].get("dir", ROOT / ".dvc" / "cache"))
