"""A model's weights, straight from its files. Importing transformers' models takes longer than loading them."""

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from bridgelib.backbones.pinning import Backbone
from bridgelib.core.errors import BridgeError, first_line

_INDEX = "model.safetensors.index.json"


def stored_weights(backbone: Backbone) -> dict[str, Tensor]:
    """They are mapped into memory, so what is not used is not read."""
    sharded = (backbone.folder / _INDEX).exists()
    files = sorted(set(backbone.json_file(_INDEX)["weight_map"].values())) if sharded else ["model.safetensors"]
    try:
        return {name: weight for file in files for name, weight in load_file(backbone.folder / file).items()}
    except (OSError, SafetensorError) as error:
        raise BridgeError(f"Cannot load {backbone.id}: {first_line(error)}") from error
