"""params.yaml as a whole: its schema, and the checks that need no model."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from bridgelib.adapter.settings import AdapterSettings, AnchorSettings, ComparisonSettings
from bridgelib.backbones.encoder.settings import FeatureSettings
from bridgelib.captioning import settings as captioning
from bridgelib.core.errors import BridgeError, first_line, require_at_least
from bridgelib.core.settings import RuntimeSettings
from bridgelib.data.settings import DataSettings
from bridgelib.pipeline.paths import PARAMS

_LARGEST_SEED = 2**63 - 1


@dataclass
class Params:
    data: DataSettings
    encoder: str
    lm: str
    trust_remote_code: bool
    init: str
    seed: int
    features: FeatureSettings
    statistics: captioning.StatisticsSettings
    connector: captioning.ConnectorSettings
    prompt: captioning.PromptSettings
    align: captioning.AlignSettings
    train: captioning.TrainSettings
    lora: captioning.LoraSettings
    decode: captioning.DecodeSettings
    anchors: AnchorSettings
    adapter: AdapterSettings
    comparison: ComparisonSettings
    runtime: RuntimeSettings

    def __post_init__(self) -> None:
        require_at_least("seed", self.seed, 0)
        if self.seed > _LARGEST_SEED:
            raise BridgeError(f"seed is {self.seed}; expected at most {_LARGEST_SEED}.")


KEYS = tuple(Params.__annotations__)


def read_params() -> dict[str, Any]:
    if not PARAMS.exists():
        raise BridgeError(f"There is no {PARAMS} here. Run this in the project's root.")
    try:  # OmegaConf, like DVC and unlike PyYAML, reads 1e-3 as a number.
        params: Any = OmegaConf.to_container(OmegaConf.load(PARAMS))
    except (yaml.YAMLError, OmegaConfBaseException) as error:
        raise BridgeError(f"{PARAMS} cannot be read: {error}") from error
    return dict(params)


def structured(schema: type, values: dict[str, Any], recipe: Mapping[str, Any] | None = None) -> Any:
    """`values` in the dataclass's types. One that is `auto` is the `recipe`'s, or else the dataclass's default."""
    for key, kind in schema.__annotations__.items():
        if hasattr(kind, "__dataclass_fields__") and not isinstance(values.get(key), dict):
            raise BridgeError(f"{PARAMS} has no section {key}. `bridgelib upgrade` adds what is missing.")
    # In a prompt or a path, "${...}" is text and no interpolation.
    escaped = json.loads(json.dumps(values).replace("${", r"\\${"))
    for key in captioning.AUTO_KEYS:
        section, name = key.split(".")
        if escaped.get(section, {}).get(name) == captioning.AUTO:
            escaped[section][name] = (recipe or {}).get(key, getattr(Params.__annotations__[section], name))
    return OmegaConf.merge(OmegaConf.structured(schema), escaped)


def checked_params(recipe: Mapping[str, Any] | None = None) -> Params:
    values = {key: value for key, value in read_params().items() if key in KEYS}
    checked: Any = OmegaConf.to_object(structured(Params, values, recipe))
    return checked


def explained(error: OmegaConfBaseException) -> str:
    return f"{PARAMS}, {error.full_key}: {first_line(error)}"
