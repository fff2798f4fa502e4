"""What encoding an image costs."""

import torch

from bridgelib.backbones.encoder.spec import EncoderSpec, tower_config
from bridgelib.core.runtime import Runtime

# Of the machine's rate on one large product, as in docs/benchmarks.md. That rate is in floats, even beside int8.
_SHARE_OF_RATE, _SHARE_IN_INT8 = 0.75, {torch.bfloat16: 1.0, torch.float32: 1.5}


def encoding_cost(spec: EncoderSpec, runtime: Runtime) -> float:
    """The operations of a plain matrix product that takes as long."""
    config, patches = tower_config(spec.backbone), spec.max_patches
    width, hidden = config["hidden_size"], config["intermediate_size"]
    operations = 2 * config["num_hidden_layers"] * patches * width * (4 * width + 2 * hidden + 2 * patches)
    return float(operations / (_SHARE_IN_INT8[runtime.dtype] if runtime.int8 else _SHARE_OF_RATE))
