"""Small trainable bridges on frozen models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bridgelib.adapter.structured import StructuredAdapter
    from bridgelib.basics.errors import BridgeError
    from bridgelib.connector.model import Connector
    from bridgelib.inference.captioner import Captioner
    from bridgelib.inference.classifier import Classifier

__all__ = ["BridgeError", "Captioner", "Classifier", "Connector", "StructuredAdapter"]

_MODULES = {
    "BridgeError": "basics.errors",
    "Captioner": "inference.captioner",
    "Classifier": "inference.classifier",
    "Connector": "connector.model",
    "StructuredAdapter": "adapter.structured",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, because torch takes a second to load.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
