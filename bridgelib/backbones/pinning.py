"""A pretrained model, named exactly: a hub id with its commit, or a folder with a digest of its files."""

import json
import os
import re
import threading
from contextlib import suppress
from dataclasses import asdict, dataclass
from fnmatch import fnmatchcase
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from bridgelib.core.errors import BridgeError, first_line
from bridgelib.core.files import Files
from bridgelib.core.formats import Format, digest

FORMAT = Format("backbone", 1)
_FOLDER_REVISION = "sha256:"
_MODEL_FILES = ["*.json", "*.safetensors", "*.txt", "*.model", "*.tiktoken", "*.jinja", "*.py"]
# transformers patches its own classes while it loads. Two threads at once can leave them patched for good.
_LOADING = threading.Lock()


@dataclass(frozen=True)
class Backbone:
    id: str
    revision: str

    @classmethod
    def pin(cls, name: str, revision: str | None = None) -> Backbone:
        """Fix a folder, or a hub id at `revision` (by default its newest), downloading it if need be."""
        folder = Path(name).expanduser()
        if folder.is_dir():
            return cls(name, folder_revision(folder))
        return cls(name, _download(name, revision).name)

    @classmethod
    def load(cls, path: Path) -> Backbone:
        return cls(**FORMAT.load_json(path))

    def save(self, path: Path) -> None:
        FORMAT.save_json(path, asdict(self))

    def __str__(self) -> str:
        return f"{self.id}@{self.revision.removeprefix(_FOLDER_REVISION)[:10]}"

    @property
    def is_folder(self) -> bool:
        return self.revision.startswith(_FOLDER_REVISION)

    @cached_property
    def folder(self) -> Path:
        """The model's files on this machine."""
        if not self.is_folder:
            return _download(self.id, self.revision)
        folder = Path(self.id).expanduser()
        if folder_revision(folder) != self.revision:
            raise BridgeError(f"The folder {self.id} does not hold the files of {self}. Put them back, or train again.")
        return folder

    def read_from(self, copy: Path) -> None:
        """From now on, this object takes its files from `copy`. The model that it names stays the same."""
        vars(self)["folder"] = copy

    @property
    def model_type(self) -> str:
        return str(self.json_file("config.json").get("model_type"))

    def json_file(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads((self.folder / name).read_bytes()))
        except (OSError, ValueError) as error:
            raise BridgeError(f"Cannot read {name} of {self.id}: {first_line(error)}") from error

    def pretrained(self, kind: Any, **options: Any) -> Any:
        """`kind.from_pretrained`, without its chatter."""
        from transformers.utils import logging

        with _LOADING:
            verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
            logging.set_verbosity_error()
            logging.disable_progress_bar()
            try:
                return kind.from_pretrained(self.folder, **options)
            except (OSError, ValueError) as error:
                raise BridgeError(f"Cannot load {self.id}: {first_line(error)}") from error
            finally:
                logging.set_verbosity(verbosity)
                if bars:
                    logging.enable_progress_bar()

    def frozen(self, kind: Any, **options: Any) -> Any:
        """The model of class `kind`, from safetensors alone, with no weight left random."""
        model, loading = self.pretrained(kind, use_safetensors=True, output_loading_info=True, **options)
        if missing := sorted(loading["missing_keys"]):
            raise BridgeError(
                f"{self.id} lacks {len(missing)} weights of {type(model).__name__}, such as {missing[0]}."
            )
        return model.eval().requires_grad_(False)


def model_files(folder: Path, files: Files | None = None) -> list[str]:
    """The names of those that loading it can read."""
    listing = (files or Files()).listing(folder)
    return [name for name in listing if any(fnmatchcase(name, pattern) for pattern in _MODEL_FILES)]


def folder_revision(folder: Path, files: Files | None = None) -> str:
    files = files or Files()
    names = model_files(folder, files)
    if "config.json" not in names:
        raise BridgeError(f"{folder} is not a model folder: it has no config.json.")
    return _FOLDER_REVISION + digest({name: files.content_hash(folder / name) for name in names})


def model_type_of(name: str, revision: str | None = None) -> str:
    """Of a folder or a hub id, without downloading its weights."""
    folder = Path(name).expanduser()
    config = (folder if folder.is_dir() else _download(name, revision, ["config.json"])) / "config.json"
    return str(json.loads(config.read_bytes()).get("model_type") if config.exists() else None)


def _download(name: str, revision: str | None, files: list[str] = _MODEL_FILES) -> Path:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import GatedRepoError

    fetch = partial(snapshot_download, name, revision=revision, allow_patterns=files, ignore_patterns="*/*")
    if revision and re.fullmatch("[0-9a-f]{40}", revision):
        with suppress(OSError, ValueError):  # A commit's files never change, so a whole cached copy needs no network.
            if _is_whole(cached := Path(fetch(local_files_only=True))):
                return cached
    try:
        return Path(fetch())
    except GatedRepoError as error:
        raise BridgeError(
            f"{name} is gated. Ask for access at https://huggingface.co/{name}, then log in with `hf auth login`."
        ) from error
    except (OSError, ValueError) as error:
        raise BridgeError(
            f"{name} is not a preset or a folder, and cannot be downloaded from the model hub: {first_line(error)}"
        ) from error


def _is_whole(snapshot: Path) -> bool:
    """The hub's cache holds only what was once asked for, which may be the config alone."""
    index = snapshot / "model.safetensors.index.json"
    weights = json.loads(index.read_bytes())["weight_map"].values() if index.exists() else ["model.safetensors"]
    needed = [*set(weights), "tokenizer_config.json"]
    if "vision_config" in json.loads((snapshot / "config.json").read_bytes()):
        needed.append("*processor_config.json")
    return all(any(snapshot.glob(pattern)) for pattern in needed)
