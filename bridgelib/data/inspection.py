"""`bridgelib inspect`: read and split a source as the pipeline would, with no model and no project."""

from collections.abc import Iterator, Sequence
from dataclasses import fields
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from bridgelib.core.errors import BridgeError
from bridgelib.core.output import csv_lines, json_line
from bridgelib.data.prepare import prepare_path
from bridgelib.data.settings import Columns, DataSettings
from bridgelib.data.summary import listed_rows, summary


def inspect(task: str, path: Path, overrides: Sequence[str], *, as_json: bool, as_csv: bool = False) -> Iterator[str]:
    settings = settings_from([*overrides, f"data.{task}={path}"])
    with TemporaryDirectory(prefix="bridgelib-") as unpacked:
        prepared = prepare_path(task, path, settings, Path(unpacked))
        rows = listed_rows(prepared)
        if as_csv:
            yield from csv_lines(rows)
        else:
            yield from map(json_line, rows) if as_json else [summary(prepared)]


def settings_from(overrides: Sequence[str]) -> DataSettings:
    """From texts such as data.columns.image=id. Hydra is not used, because it is an extra and is slow to start."""
    kinds = {f"data.{field.name}": field.type for field in fields(DataSettings) if field.name != "columns"}
    kinds |= {f"data.columns.{field.name}": field.type for field in fields(Columns)}
    values: dict[str, dict[str, Any]] = {"data": {}, "data.columns": {}}
    for override in overrides:
        key, equals, text = override.partition("=")
        if key not in kinds or not equals:
            raise BridgeError(f'"{override}" is no setting. Write KEY=VALUE, with one of {", ".join(kinds)}.')
        section, _, name = key.rpartition(".")
        values[section][name] = _value(key, text, kinds[key])
    return DataSettings(**values["data"], columns=Columns(**values["data.columns"]))


def _value(key: str, text: str, kind: Any) -> Any:
    if text == "null" and isinstance(None, kind):
        return None
    try:
        if kind is bool:
            return {"true": True, "false": False}[text.lower()]
        return int(text) if isinstance(0, kind) else text[1:-1] if text[:1] + text[-1:] in ("''", '""') else text
    except KeyError, ValueError:
        raise BridgeError(
            f'{key} is "{text}"; expected {"true or false" if kind is bool else "a whole number"}.'
        ) from None
