"""A packed bundle holds its frozen models too, in frozen/, so it needs no network and no other folder."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bridgelib.backbones.families import family_of
from bridgelib.backbones.pinning import Backbone, folder_revision, model_files
from bridgelib.core.errors import BridgeError
from bridgelib.core.formats import DamagedFile, Format
from bridgelib.inference.bundle import frozen_models
from bridgelib.inference.folders import new_folder

FORMAT = Format("pack", 1)
_FROZEN, _INDEX = "frozen", "pack.json"
_VISION_WEIGHTS = "vision_model."  # SigLIP's text tower is three quarters of its checkpoint.


@dataclass(frozen=True)
class Pack:
    folder: Path
    models: dict[str, dict[str, str]]  # by each model's revision: its folder's name, and the digest of its files
    text_tower: bool

    @classmethod
    def of(cls, bundle: Path) -> Pack | None:
        folder = bundle.resolve() / _FROZEN
        return cls(folder, **FORMAT.load_json(folder / _INDEX)) if (folder / _INDEX).exists() else None

    def supply(self, backbone: Backbone) -> None:
        """Make `backbone` read its files from here."""
        model = self.models.get(backbone.revision)
        if not model or folder_revision(self.folder / model["folder"]) != model["digest"]:
            raise DamagedFile(
                f"{self.folder} does not hold {backbone} as it was packed. Copy or pack the bundle again."
            )
        backbone.read_from(self.folder / model["folder"])

    def require_text_tower(self) -> None:
        if not self.text_tower:
            raise BridgeError(
                "This bundle was packed without the text tower, which new class names and re-ranking need. "
                "Pack it again with --text-tower."
            )

    def copy_to(self, bundle: Path) -> None:
        if (target := bundle.resolve() / _FROZEN) != self.folder:
            shutil.copytree(self.folder, target, dirs_exist_ok=True)


def with_packed_files(backbone: Backbone, bundle: Path) -> Backbone:
    if pack := Pack.of(bundle):
        pack.supply(backbone)
    return backbone


def pack_bundle(bundle: Path, folder: Path, *, text_tower: bool = False) -> None:
    roles, packed = frozen_models(bundle), Pack.of(bundle)
    if packed and text_tower and not packed.text_tower:
        raise BridgeError(f"{bundle} was packed without the text tower. Pack the bundle that it was made from.")
    models: dict[str, Any] = {}
    with new_folder(folder) as built:
        for path in filter(Path.is_file, bundle.iterdir()):
            shutil.copyfile(path, built / path.name)
        for role, backbone in roles.items():
            if backbone.revision not in models:  # A pretrained vision-language model has both roles.
                (target := built / _FROZEN / role).mkdir(parents=True)
                with_packed_files(backbone, bundle)
                whole = role == "lm" or text_tower or family_of(backbone)
                (_copy_whole if whole else _copy_vision_tower)(backbone.folder, target)
                models[backbone.revision] = {"folder": role, "digest": folder_revision(target)}
        FORMAT.save_json(built / _FROZEN / _INDEX, {"models": models, "text_tower": text_tower})


def _copy_whole(source: Path, target: Path) -> None:
    for name in model_files(source):
        shutil.copyfile(source / name, target / name)


def _copy_vision_tower(source: Path, target: Path) -> None:
    from safetensors.torch import load_file, save_file  # NumPy has no bf16.

    for path in [source / "config.json", *source.glob("*processor_config.json")]:
        shutil.copyfile(path, target / path.name)
    weights = {
        name: weight
        for path in source.glob("model*.safetensors")
        for name, weight in load_file(path).items()
        if name.startswith(_VISION_WEIGHTS)
    }
    save_file(weights, target / "model.safetensors", {"format": "pt"})
