"""Results that are kept for as long as the files that they were made from stay as they are."""

import json
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from bridgelib.core.files import Files
from bridgelib.core.formats import digest, write_bytes
from bridgelib.pipeline.paths import WORK


class Memo:
    def __init__(self, *subject: Any, hidden: Collection[str] = ()) -> None:
        """`subject` says what is remembered, in anything that JSON can hold."""
        self._path: Path = WORK / "seen" / f"{digest(subject)[:16]}.json"
        self._kept: dict[str, Any] = {}
        with suppress(OSError, ValueError):
            self._kept = json.loads(self._path.read_bytes())
        self.files = Files(self._kept.get("seen"), hidden)

    def recall(self, key: Any, compute: Callable[[Files], Any]) -> Any:
        """`key` is all that decides the result, beside the files that `compute` looks at."""
        if self._kept.get("key") != digest(key) or not self.files.unchanged():
            self._kept = {"key": digest(key), "result": compute(self.files), "seen": self.files.seen}
            with suppress(OSError):  # A project that cannot be written to is only slower.
                write_bytes(self._path, json.dumps(self._kept).encode())
        return self._kept["result"]
