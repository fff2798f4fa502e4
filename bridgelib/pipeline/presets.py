"""The presets in a project's conf/."""

from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from bridgelib.backbones.presets import BUILT_IN, Preset, Presets


def project_presets() -> Presets:
    groups = {group: sorted(Path("conf", group).glob("*.yaml")) for group in BUILT_IN}
    return {group: {path.stem: _read(path) for path in files} for group, files in groups.items()}


def _read(path: Path) -> Any:
    return OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(Preset), OmegaConf.load(path)))
