"""Log a bundle as an MLflow model."""

import os
import warnings
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path

from bridgelib.backbones.language.description import require_no_own_code
from bridgelib.core.errors import BridgeError, first_line
from bridgelib.inference.bundle import CAPTIONER, frozen_models, kind_of
from bridgelib.inference.packing import with_packed_files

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
        require_no_own_code(with_packed_files(frozen_models(folder)["lm"], folder))
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    try:
        import mlflow
    except ImportError as error:
        raise BridgeError("This needs MLflow, which bridgelib's extra `pipeline` brings.") from error
    from bridgelib.inference.export import pyfunc_model

    # With an example, MLflow would load the frozen models, only to try the signature.
    warnings.filterwarnings("ignore", ".*An input example was not provided")
    try:
        mlflow.set_experiment("bridgelib-models")
        tags = {**(tags or {}), "mlflow.source.name": "bridgelib log"}  # MLflow would record this program's path.
        with mlflow.start_run(run_name=name or kind.name, nested=True, tags=tags):
            # A loader module and the library's own code: no pickle, and nothing to find on a package index.
            logged = mlflow.pyfunc.log_model(
                name=kind.name,
                loader_module=pyfunc_model.__name__,
                signature=pyfunc_model.signature(folder),
                data_path=str(folder),
                code_paths=[str(Path(__file__).parents[2])],
                pip_requirements=[f"{need}=={metadata.version(need).partition('+')[0]}" for need in _NEEDS],
                model_config={"trust_remote_code": trust_remote_code, "read_paths": True},
                registered_model_name=name,
                tags=tags,
            )
    except mlflow.MlflowException as error:
        raise BridgeError(f"MLflow did not take the model: {first_line(error)}") from error
    return f"models:/{name}/{logged.registered_model_version}" if name else str(logged.model_uri)
