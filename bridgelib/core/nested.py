"""Nested settings and metrics, by dotted key."""

from collections.abc import Iterable, Mapping
from typing import Any


def flattened(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for key, value in nested.items():
        flat.update(flattened(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value})
    return flat


def selected(nested: Mapping[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    """The part under `keys`, each a section or "section.name". Keys that are not there are passed over."""
    part: dict[str, Any] = {}
    for section, _, name in (key.partition(".") for key in keys):
        if section in nested and not name:
            part[section] = nested[section]
        elif name in nested.get(section, ()):
            part.setdefault(section, {})[name] = nested[section][name]
    return part
