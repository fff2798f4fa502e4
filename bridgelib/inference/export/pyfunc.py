"""Bundles as MLflow models."""

import os
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from bridgelib.backbones.language.description import require_no_own_code
from bridgelib.backbones.pinning import Backbone
from bridgelib.core.errors import BridgeError, first_line
from bridgelib.inference.bundle import CAPTIONER, kind_of, read_manifest
from bridgelib.inference.captioner import Captioner
from bridgelib.inference.classifier import Classifier

_NEEDS = (
    "huggingface-hub",
    "numpy",
    "pandas",
    "pi-heif",
    "pillow",
    "psutil",
    "pyarrow",
    "regex",
    "safetensors",
    "torch",
    "tqdm",
    "transformers",
)


def log_bundle(
    folder: Path, name: str | None = None, tags: Mapping[str, str] | None = None, *, trust_remote_code: bool = False
) -> str:
    """Log a bundle to MLflow's current store, and register it if it is given a name. Returns the model's URI."""
    kind = kind_of(folder)
    if kind == CAPTIONER and not trust_remote_code:  # Better refused now than when the model is served.
        require_no_own_code(Backbone(**read_manifest(kind, folder)["lm"]))
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    try:
        import mlflow
    except ImportError as error:
        raise BridgeError("This needs MLflow, which bridgelib's extra `pipeline` brings.") from error

    try:
        mlflow.set_experiment("bridgelib-models")
        tags = {**(tags or {}), "mlflow.source.name": "bridgelib log"}  # MLflow would record this program's path.
        with mlflow.start_run(run_name=name or kind.name, nested=True, tags=tags):
            # A loader module and the library's own code: no pickle, and nothing to find on a package index.
            logged = mlflow.pyfunc.log_model(
                name=kind.name,
                loader_module=__name__,
                data_path=str(folder),
                code_paths=[str(Path(__file__).parents[2])],
                pip_requirements=[f"{need}=={metadata.version(need).partition('+')[0]}" for need in _NEEDS],
                model_config={"trust_remote_code": trust_remote_code},
                registered_model_name=name,
                tags=tags,
            )
    except mlflow.MlflowException as error:
        raise BridgeError(f"MLflow did not take the model: {first_line(error)}") from error
    return f"models:/{name}/{logged.registered_model_version}" if name else str(logged.model_uri)


class _Model:
    def __init__(self, folder: Path, trust_remote_code: bool) -> None:
        captions = kind_of(folder) == CAPTIONER
        self._model = (
            Captioner.load(folder, trust_remote_code=trust_remote_code) if captions else Classifier.load(folder)
        )

    def predict(self, model_input: Any) -> Any:
        """A table's column `image`, or a list, of paths or files' bytes. Gives `caption`, or a prediction's fields."""
        import pandas as pd

        if isinstance(model_input, pd.DataFrame | dict):
            model_input = model_input["image" if "image" in model_input else next(iter(model_input))]
        images = model_input.ravel().tolist() if isinstance(model_input, np.ndarray) else model_input
        if isinstance(self._model, Captioner):
            return pd.DataFrame({"caption": self._model.caption(images)})
        rows = [{"label": own.label, "score": own.score} | own.novelty_fields() for own in self._model.classify(images)]
        return pd.DataFrame(rows or {"label": [], "score": []})


def _load_pyfunc(path: str, model_config: Mapping[str, Any] | None = None) -> _Model:
    """MLflow calls this."""
    return _Model(Path(path), bool(model_config and model_config["trust_remote_code"]))
