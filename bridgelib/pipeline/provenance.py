"""The tags that say what an MLflow run was made from, and on what."""

import os
from collections.abc import Collection
from pathlib import Path

from bridgelib.backbones.pinning import Backbone
from bridgelib.data.corpus import Corpus
from bridgelib.pipeline import machine, paths
from bridgelib.pipeline.declaration import is_off
from bridgelib.pipeline.git import git
from bridgelib.pipeline.work import ROOT

_MODELS = {"encoder": paths.ENCODER, "lm": paths.LM}
_CORPORA = {"captions": paths.CAPTION_CORPUS, "classes": paths.CLASS_CORPUS}


def experiment_name() -> str:
    return os.environ.get("DVC_EXP_NAME", "workspace")


def circumstances() -> dict[str, str]:
    commit = os.environ.get("DVC_EXP_BASELINE_REV") or git("-C", ROOT, "rev-parse", "HEAD")
    versions = machine.versions("bridgelib", "dvc", "hydra-core", "mlflow")
    return (
        ({"mlflow.source.git.commit": commit} if commit else {})
        | {"dvc.experiment": experiment_name(), "hardware": machine.hardware()}
        | {f"version.{name}": version for name, version in versions.items()}
    )


def origins(outputs: Collection[Path]) -> dict[str, str]:
    """The revision of each model and the hash of each corpus among `outputs`."""

    def made(path: Path) -> bool:
        return path in outputs and path.exists() and not is_off(path)

    pinned = {role: Backbone.load(path) for role, path in _MODELS.items() if made(path)}
    return {f"model.{role}": f"{model.id}@{model.revision}" for role, model in pinned.items()} | {
        f"data.{half}": Corpus.load(path).digest() for half, path in _CORPORA.items() if made(path)
    }
