"""The settings of `Captioner.fit`: those of params.yaml, by their dotted keys."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

from bridgelib.captioning.settings import AUTO, AUTO_KEYS, AlignSettings, StatisticsSettings
from bridgelib.core.errors import BridgeError, require_at_least
from bridgelib.core.nested import flattened
from bridgelib.data.settings import DataSettings
from bridgelib.inference.pairing import PairingSettings


@dataclass
class FitSettings(PairingSettings):
    seed: int
    data: DataSettings
    statistics: StatisticsSettings
    align: AlignSettings

    def __post_init__(self) -> None:
        require_at_least("seed", self.seed, 0)

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> FitSettings:
        """Those that `values` lacks have their defaults."""
        unused = dict(values)
        settings: FitSettings = _built(cls, "", unused)
        if unused:
            raise BridgeError(f"{next(iter(unused))} is no setting. Use a key of params.yaml, such as train.epochs.")
        return settings


def chosen(settings: Mapping[str, Any]) -> dict[str, Any]:
    """By dotted key, without those that are left to the recipe."""
    return {
        key: os.fspath(value) if isinstance(value, os.PathLike) else value
        for key, value in flattened(settings).items()
        if value != AUTO or key not in AUTO_KEYS
    }


def _built(kind: Any, prefix: str, unused: dict[str, Any]) -> Any:
    values = {}
    for field in fields(kind):
        key = prefix + field.name
        wanted: Any = field.type
        if is_dataclass(wanted):
            values[field.name] = _built(wanted, f"{key}.", unused)
        elif key in unused:
            value = values[field.name] = unused.pop(key)
            if not isinstance(value, (int, float) if wanted is float else wanted):
                raise BridgeError(f"{key} is {value!r}; expected {getattr(wanted, '__name__', wanted)}.")
    return kind(**values)
