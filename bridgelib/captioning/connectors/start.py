"""A connector's starting weights: PORTAL (Gröger et al., arXiv 2610.18598), or random."""

import numpy as np
import torch

from bridgelib.backbones.encoder.spec import EncoderSpec
from bridgelib.backbones.pinning import Backbone
from bridgelib.captioning.connectors.grid import ConnectorSettings
from bridgelib.captioning.connectors.mlp import Connector
from bridgelib.captioning.connectors.paired import PairedConnector
from bridgelib.captioning.statistics.spectrum import Spectrum
from bridgelib.core.errors import BridgeError, require_choice

MAX_GAIN = 100.0
_USUAL_HIDDEN = 1536


def portal_map(source: Spectrum, target: Spectrum) -> tuple[np.ndarray, np.ndarray]:
    """Weight and bias that give the source the target's mean, and its covariance on their top axes."""
    rank = min(len(source.deviations), len(target.deviations))
    gains = np.minimum(target.deviations[:rank] / source.deviations[:rank], MAX_GAIN)
    weight = (target.axes[:, :rank] * gains) @ source.axes[:, :rank].T
    return weight, target.mean - weight @ source.mean


def start_connector(
    init: str, vision: Spectrum, language: Spectrum, settings: ConnectorSettings, seed: int
) -> PairedConnector:
    require_choice("init", init, ("portal", "random"))
    width, shuffle = len(language.mean), vision.source["shuffle"]
    hidden = settings.hidden or max(width, _USUAL_HIDDEN)
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        module = Connector(len(vision.mean) // shuffle**2, hidden, width, language.mean_norm, shuffle=shuffle)
    if init == "portal":
        apply_portal(module, vision, language)
    return PairedConnector(module, EncoderSpec.from_fields(vision.source["encoder"]), Backbone(**language.source["lm"]))


@torch.no_grad()
def apply_portal(connector: Connector, source: Spectrum, target: Spectrum) -> None:
    """Hidden units past the output's width keep their random inputs and start with no output, so they can learn."""
    width, hidden = connector.second.weight.shape
    if hidden < width:
        raise BridgeError(
            f"PORTAL maps into the language model's {width} dimensions before the hidden layer's GELU, so "
            f"connector.hidden must be {width} or more, not {hidden}. Raise it, or set init=random."
        )
    weight, bias = portal_map(source, target)
    connector.first.weight[:width] = torch.from_numpy(weight)
    connector.first.bias[:width] = torch.from_numpy(bias)
    connector.second.weight.copy_(torch.eye(width, hidden))
    connector.second.bias.zero_()
