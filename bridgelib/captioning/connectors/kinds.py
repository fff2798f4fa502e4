"""The kinds of connector, by name."""

from collections.abc import Mapping
from typing import Any

import torch

from bridgelib.captioning.connectors.base import BaseConnector
from bridgelib.captioning.connectors.mlp import Connector
from bridgelib.captioning.connectors.projector import Projector
from bridgelib.core.errors import require_choice

KINDS: dict[str, type[BaseConnector]] = {kind.kind: kind for kind in (Connector, Projector)}


def connector_class(kind: str) -> type[BaseConnector]:
    require_choice("connector.kind", kind, KINDS)
    return KINDS[kind]


def empty_connector(kind: str, shape: Mapping[str, Any]) -> BaseConnector:
    """One to load weights into. It leaves the caller's random state as it is."""
    with torch.random.fork_rng(devices=[]):  # On the meta device, drawing its weights would import SymPy.
        return connector_class(kind)(target_norm=1.0, **shape)
