"""What MLflow loads: a bundle that answers a table."""

import os
import threading
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from mlflow import MlflowException
from mlflow.environment_variables import _MLFLOW_IS_IN_SERVING_ENVIRONMENT
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import AnyType

from bridgelib.core.errors import BridgeError, require_choice
from bridgelib.core.images import UnreadableImage
from bridgelib.inference.bundle import CAPTIONER, kind_of, read_manifest
from bridgelib.inference.captioner import Captioner
from bridgelib.inference.classifier import Classifier, listed_classes
from bridgelib.inference.inputs import each_image, from_base64
from bridgelib.inference.printing import in_columns

# MLflow makes a plain list into a table with this column, which it keeps only if the signature starts with it.
_LIST = 0


def signature(folder: Path) -> ModelSignature:
    """`question` and `classes` are a column, with a value for each row, or a param for all."""
    # The scoring server decodes base64 only for a binary column.
    inputs = [ColSpec("binary", name, required=False) for name in (_LIST, "image")]
    manifest = read_manifest(kind := kind_of(folder), folder)
    if kind == CAPTIONER:
        inputs.append(ColSpec("string", "question", required=False))
        outputs, decode = [ColSpec("string", "caption")], manifest["decode"]
        params = [
            *(ParamSpec(name, "string", "") for name in ("question", "prompt")),  # `Captioner.caption` says prompt.
            ParamSpec("tokens", "string", "low" if manifest["low"] else "full"),
            ParamSpec("beams", "long", decode["beams"]),
            ParamSpec("max_tokens", "long", decode["max_tokens"] or 0),
        ]
    else:
        inputs.append(ColSpec(AnyType(), "classes", required=False))
        outputs = [ColSpec("string", "label"), ColSpec("double", "score")]
        outputs += [ColSpec("double", "novelty"), ColSpec("boolean", "unlike_any_shot")] * manifest["head"]
        params = [ParamSpec("classes", "string", [], (-1,)), ParamSpec("top_k", "long", 1)]
    return ModelSignature(Schema(inputs), Schema(outputs), ParamSchema(params))


class _Model:
    def __init__(self, model: Captioner | Classifier, *, read_paths: bool) -> None:
        self._model, self._read_paths = model, read_paths
        self._turn = threading.Lock()  # The scoring server gives each request a thread.

    def predict(self, model_input: pd.DataFrame, params: Mapping[str, Any]) -> pd.DataFrame:
        served = bool(_MLFLOW_IS_IN_SERVING_ENVIRONMENT.get())
        try:
            rows = _rows(model_input, read_paths=self._read_paths and not served)
            with self._turn:
                if isinstance(self._model, Captioner):
                    return _captions(self._model, rows, params)
                return _predictions(self._model, rows, params)
        except BridgeError as error:
            if served:  # The scoring server hides the message of any other error.
                raise MlflowException.invalid_parameter_value(_for_a_client(error)) from error
            raise


def _rows(table: pd.DataFrame, *, read_paths: bool) -> list[dict[str, Any]]:
    """A row for each image, without the empty cells."""
    table = table.rename(columns={_LIST: "image"}) if "image" not in table else table
    if len(table) and "image" not in table:
        raise BridgeError("The input has no column `image`. Give a table with that column, or a list of images.")
    if len(table) == 1 and isinstance(table["image"].iloc[0], list):  # MLflow makes a dict of lists into one row.
        lists = [name for name in ("image", "question") if name in table and isinstance(table[name].iloc[0], list)]
        table = table.explode(lists)
    return [
        {name: cell for name, cell in row.items() if pd.isna(cell) is not True} | {"image": image}
        for row in table.to_dict("records")
        for image in each_image([_image(row["image"], read_paths=read_paths)])
    ]


def _image(cell: Any, *, read_paths: bool) -> Any:
    """A request that says `inputs`, and not `dataframe_records`, arrives with its base64 undecoded."""
    if isinstance(cell, bytes):
        return from_base64(cell) or cell
    if not read_paths:
        if isinstance(cell, str) and (image := from_base64(cell)):
            return image
        raise BridgeError("An image must be a file's bytes, or their base64. This model reads no paths.")
    return from_base64(cell) or cell if isinstance(cell, str) and not os.path.exists(cell) else cell


def _for_a_client(error: BridgeError) -> str:
    advice = " Send each image as base64: a served model reads no paths." * isinstance(error, UnreadableImage)
    return f"{error}{advice}"


def _captions(captioner: Captioner, rows: list[dict[str, Any]], params: Mapping[str, Any]) -> pd.DataFrame:
    require_choice("tokens", params["tokens"], ("full", "low"))
    captions = captioner.caption(
        [row["image"] for row in rows],
        prompt=[row.get("question") or params["question"] or params["prompt"] for row in rows],
        low=params["tokens"] == "low",
        beams=params["beams"],
        max_tokens=params["max_tokens"] or None,
    )
    return pd.DataFrame({"caption": captions})


def _predictions(classifier: Classifier, rows: list[dict[str, Any]], params: Mapping[str, Any]) -> pd.DataFrame:
    places, found = defaultdict(list), {}
    for place, row in enumerate(rows):
        own = row.get("classes", [])
        names = listed_classes(own) if isinstance(own, str) else np.ravel(own).tolist()
        places[tuple(names or params["classes"])].append(place)
    for classes, own in places.items():
        images = [rows[place]["image"] for place in own]
        for place, best in zip(
            own, classifier.stream(images, list(classes) or None, top_k=params["top_k"]), strict=True
        ):
            found[place] = in_columns(best.fields(params["top_k"]))
    return pd.DataFrame([found[place] for place in range(len(rows))] or {"label": [], "score": []})


def _load_pyfunc(path: str, model_config: Mapping[str, Any]) -> _Model:
    """MLflow calls this."""
    folder, trusted = Path(path), model_config["trust_remote_code"]
    captions = kind_of(folder) == CAPTIONER
    model = Captioner.load(folder, trust_remote_code=trusted) if captions else Classifier.load(folder)
    return _Model(model, read_paths=model_config["read_paths"])
