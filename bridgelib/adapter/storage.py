"""Nested dataclasses as the arrays and fields of one file. Their fields' names are part of that file's format."""

from dataclasses import fields, is_dataclass
from typing import Any, get_args, get_type_hints

import numpy as np

from bridgelib.adapter.structured import StructuredAdapter
from bridgelib.core.formats import Fields

type Arrays = dict[str, np.ndarray]


def stored(model: Any) -> tuple[Arrays, Fields]:
    """An array is named by its path, as in taught.gaussians.means."""
    if isinstance(model, StructuredAdapter):
        return model.stored()
    arrays, plain = {}, {}
    for name, value in ((field.name, getattr(model, field.name)) for field in fields(model)):
        if isinstance(value, np.ndarray):
            arrays[name] = value
        elif is_dataclass(value) or isinstance(value, StructuredAdapter):
            inner, plain[name] = stored(value)
            arrays |= {f"{name}.{key}": array for key, array in inner.items()}
        else:
            plain[name] = value
    return arrays, plain


def restored[Model](kind: type[Model], arrays: Arrays, plain: Fields) -> Model:
    if issubclass(kind, StructuredAdapter):
        return kind.restored(arrays, plain)  # type: ignore[return-value]
    values: Fields = {}
    for name, hint in get_type_hints(kind).items():
        values[name] = arrays[name] if hint is np.ndarray else plain[name]
        if isinstance(values[name], dict):
            inner = {key.partition(".")[2]: array for key, array in arrays.items() if key.startswith(f"{name}.")}
            values[name] = restored(next(iter(get_args(hint)), hint), inner, values[name])  # `Pool | None` is a Pool.
    return kind(**values)
