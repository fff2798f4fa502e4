"""The files in conf/, and the models that they name."""

from dataclasses import dataclass
from pathlib import Path
from typing import cast

from omegaconf import OmegaConf

from bridgelib.backbones.pinning import Backbone


def preset_files(group: str) -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path("conf", group).glob("*.yaml"))}


@dataclass
class Preset:
    id: str
    revision: str | None = None
    min_row_norm: float = 0.0  # for a language model: embedding rows under this norm are left out of its statistics

    @classmethod
    def named(cls, group: str, name: str) -> "Preset":
        """A name that is no preset's is a hub id or a folder."""
        if name not in (presets := preset_files(group)):
            return cls(name)
        return cast(
            Preset, OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(cls), OmegaConf.load(presets[name])))
        )

    def pin(self) -> Backbone:
        return Backbone.pin(self.id, self.revision)
