"""A stage's settings: its dataclass, then params.yaml, then the command line, composed by Hydra."""

from argparse import ArgumentParser
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from bridgelib.core.formats import is_off
from bridgelib.core.nested import selected
from bridgelib.pipeline import paths
from bridgelib.pipeline.declaration import Declaration
from bridgelib.pipeline.params import read_params, structured
from bridgelib.pipeline.start import RECIPE_FORMAT

_HYDRA = {
    "defaults": [
        "settings",
        {"override hydra/job_logging": "none"},
        {"override hydra/hydra_logging": "none"},
        "_self_",
    ],
    "hydra": {"run": {"dir": "."}, "sweep": {"dir": ".work/sweeps"}, "output_subdir": None, "job": {"chdir": False}},
}
# No stage but the last two declares it: it moves a result by float error alone, and a run may resume with another.
_PROCESSES = "runtime.processes"


@dataclass(frozen=True)
class Request:
    settings: Any  # the stage's dataclass
    params: dict[str, Any]  # the same as plain values, but only those that the stage declares
    overrides: list[str]  # from the command line


def requests(declaration: Declaration, schema: type) -> list[Request]:
    """One, or several with Hydra's --multirun, or none with its --help."""
    store = ConfigStore.instance()
    store.store("settings", structured(schema, selected(read_params(), declaration.sections), _recipe(declaration)))
    store.store("stage", _HYDRA)
    # The settings are checked, and the work done, outside Hydra's call, which wraps each message in a traceback.
    runs: list[tuple[DictConfig, list[str]]] = []
    app = hydra.main(config_path=None, config_name="stage", version_base="1.3")
    # argparse refuses a help text that is not a string, and Hydra 1.3 has one.
    with patch.object(ArgumentParser, "_check_help"):
        app(lambda config: runs.append((config, list(HydraConfig.get().overrides.task))))()

    def request(config: DictConfig, overrides: list[str]) -> Request:
        values: Any = OmegaConf.to_container(config, resolve=True)
        kept = [override for override in overrides if not override.startswith(f"{_PROCESSES}=")]
        return Request(OmegaConf.to_object(config), selected(values, declaration.params), kept)

    return [request(*run) for run in runs]


def _recipe(declaration: Declaration) -> dict[str, Any]:
    follows_it = paths.RECIPE in declaration.deps and paths.RECIPE.exists() and not is_off(paths.RECIPE)
    return RECIPE_FORMAT.load_json(paths.RECIPE) if follows_it else {}
