"""Small trainable bridges on frozen models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bridgelib.adapter.head import FewShotHead
    from bridgelib.adapter.structured import StructuredAdapter
    from bridgelib.captioning.connectors.mlp import Connector
    from bridgelib.core.errors import BridgeError
    from bridgelib.inference.captioner import Captioner
    from bridgelib.inference.classifier import Classifier

__all__ = ["BridgeError", "Captioner", "Classifier", "Connector", "FewShotHead", "StructuredAdapter"]

_MODULES = {
    "BridgeError": "core.errors",
    "Captioner": "inference.captioner",
    "Classifier": "inference.classifier",
    "Connector": "captioning.connectors.mlp",
    "FewShotHead": "adapter.head",
    "StructuredAdapter": "adapter.structured",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, because torch takes a second to load.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
