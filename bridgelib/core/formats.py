"""Stored files: each names its format and version, and is written whole or not at all."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import safetensors
import safetensors.numpy

from bridgelib.core.errors import BridgeError, first_line

# safetensors orders several metadata keys at random, so all goes under one.
METADATA_KEY = "bridgelib"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch name that takes the place of `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid4().hex}.partial")
    try:
        yield scratch
        os.replace(scratch, path)
    finally:
        scratch.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def write_json(path: Path, content: Any) -> None:
    write_bytes(path, (json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n").encode())


def digest(content: Any) -> str:
    """A SHA-256 of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclass(frozen=True)
class Format:
    name: str
    version: int

    def stamp(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        return {"format": self.name, "version": self.version, **fields}

    def unstamp(self, path: Path, stamped: Any) -> dict[str, Any]:
        if not isinstance(stamped, dict) or stamped.get("format") != self.name:
            raise BridgeError(f"{path} is not a bridgelib {self.name} file.")
        if stamped.get("version") != self.version:
            raise BridgeError(
                f"{path} has {self.name} format version {stamped.get('version')}, and this bridgelib reads "
                f"version {self.version}. Upgrade bridgelib."
            )
        return {key: value for key, value in stamped.items() if key not in ("format", "version")}

    def save_json(self, path: Path, fields: Mapping[str, Any]) -> None:
        write_json(path, self.stamp(fields))

    def load_json(self, path: Path) -> dict[str, Any]:
        with self._reading(path):
            return self.unstamp(path, json.loads(path.read_bytes()))

    def save_arrays(self, path: Path, arrays: Mapping[str, np.ndarray], fields: Mapping[str, Any]) -> None:
        in_row_order = {name: np.asarray(array, order="C") for name, array in arrays.items()}
        write_bytes(path, safetensors.numpy.save(in_row_order, {METADATA_KEY: json.dumps(self.stamp(fields))}))

    def load_arrays(self, path: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        with self._reading(path), safetensors.safe_open(path, "numpy") as file:
            fields = self.unstamp(path, json.loads((file.metadata() or {}).get(METADATA_KEY, "null")))
            return {name: file.get_tensor(name) for name in file.keys()}, fields  # noqa: SIM118

    @contextmanager
    def _reading(self, path: Path) -> Iterator[None]:
        try:
            yield
        except (OSError, UnicodeError, json.JSONDecodeError, safetensors.SafetensorError) as error:
            raise BridgeError(f"Cannot read the {self.name} file {path}: {first_line(error)}") from error
