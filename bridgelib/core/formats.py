"""Stored files: each names its format and version, and is written whole or not at all."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from bridgelib.core.errors import BridgeError, first_line

if TYPE_CHECKING:  # An idle pipeline reads no arrays, and should not wait for NumPy.
    import numpy as np

# safetensors orders several metadata keys at random, so all goes under one.
METADATA_KEY = "bridgelib"
OFF = "off"  # the format of a pipeline's output that holds nothing, because its stage had nothing to do
RESTORE = "Copy it again from where it was made, or restore it with `dvc checkout --force`."

type Fields = dict[str, Any]


class DamagedFile(BridgeError):
    """A stored file that cannot be read, or is not what was written."""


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


def json_bytes(content: Any) -> bytes:
    return (json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n").encode()


def write_json(path: Path, content: Any) -> None:
    write_bytes(path, json_bytes(content))


def is_off(path: Path) -> bool:
    """Whether a JSON output holds nothing."""
    return bool(json.loads(path.read_bytes()).get("format") == OFF)


def digest(content: Any) -> str:
    """A SHA-256 of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def file_digest(path: Path | str, algorithm: str = "sha256") -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False)).hexdigest()


@dataclass(frozen=True)
class Format:
    """Files of any version up to `version` open. `migrations[n]` turns version n's fields into version n + 1's."""

    name: str
    version: int
    migrations: Mapping[int, Callable[[Fields], Fields]] = field(default_factory=dict)

    def stamp(self, fields: Mapping[str, Any]) -> Fields:
        return {"format": self.name, "version": self.version, **fields}

    def unstamp(self, path: Path, stamped: Any) -> Fields:
        name, version = (stamped.get(key) if isinstance(stamped, dict) else None for key in ("format", "version"))
        if name == OFF:
            raise BridgeError(
                f"{path} is empty, because its stage had nothing to do. See data.captions, data.classes and init."
            )
        if name != self.name or not isinstance(version, int) or version < 1:
            raise DamagedFile(f"{path} is not a bridgelib {self.name} file.")
        if version > self.version:
            raise BridgeError(
                f"{path} has {self.name} format version {version}, and this bridgelib reads up to "
                f"version {self.version}. Upgrade bridgelib."
            )
        fields = {key: value for key, value in stamped.items() if key not in ("format", "version")}
        for older in range(version, self.version):
            fields = self.migrations.get(older, dict)(fields)
        return fields

    def save_json(self, path: Path, fields: Mapping[str, Any]) -> None:
        write_json(path, self.stamp(fields))

    def load_json(self, path: Path) -> Fields:
        with self._reading(path):
            return self.unstamp(path, json.loads(path.read_bytes()))

    def save_arrays(self, path: Path, arrays: Mapping[str, np.ndarray], fields: Mapping[str, Any]) -> None:
        import numpy as np
        import safetensors.numpy

        in_row_order = {name: np.asarray(array, order="C") for name, array in arrays.items()}
        stamped = self.stamp(fields)
        stamped["sha256"] = _content_digest(in_row_order, stamped)
        write_bytes(path, safetensors.numpy.save(in_row_order, {METADATA_KEY: json.dumps(stamped)}))

    def load_arrays(self, path: Path) -> tuple[dict[str, np.ndarray], Fields]:
        import safetensors

        with self._reading(path, safetensors.SafetensorError), safetensors.safe_open(path, "numpy") as file:
            stamped = json.loads((file.metadata() or {}).get(METADATA_KEY, "null"))
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        fields = self.unstamp(path, stamped)
        fields.pop("sha256", None)
        # Version 1 of each format has no digest.
        recorded = stamped.pop("sha256", None)
        if (recorded or stamped["version"] > 1) and recorded != _content_digest(arrays, stamped):
            raise DamagedFile(f"{path} is damaged: it does not match its digest. {RESTORE}")
        return arrays, fields

    @contextmanager
    def _reading(self, path: Path, other: type[Exception] = json.JSONDecodeError) -> Iterator[None]:
        try:
            yield
        except (OSError, UnicodeError, json.JSONDecodeError, other) as error:
            raise DamagedFile(f"Cannot read the {self.name} file {path}: {first_line(error)}") from error


def _content_digest(arrays: Mapping[str, np.ndarray], fields: Fields) -> str:
    parts = {
        name: [one.dtype.str, one.shape, hashlib.sha256(one.tobytes()).hexdigest()] for name, one in arrays.items()
    }
    return digest([parts, json.dumps(fields)])
