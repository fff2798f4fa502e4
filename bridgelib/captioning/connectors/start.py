"""A connector's starting weights: PORTAL (Gröger et al., arXiv 2610.18598), or random."""

import numpy as np
import torch

from bridgelib.backbones.encoder.spec import EncoderSpec
from bridgelib.backbones.pinning import Backbone
from bridgelib.captioning.connectors.base import BaseConnector
from bridgelib.captioning.connectors.kinds import connector_class
from bridgelib.captioning.connectors.paired import PairedConnector
from bridgelib.captioning.settings import STARTS, ConnectorSettings
from bridgelib.captioning.statistics.spectrum import Spectrum
from bridgelib.core.errors import require_choice

MAX_GAIN = 100.0


def portal_map(source: Spectrum, target: Spectrum) -> tuple[np.ndarray, np.ndarray]:
    """Weight and bias that give the source the target's mean, and its covariance on their top axes."""
    rank = min(len(source.deviations), len(target.deviations))
    gains = np.minimum(target.deviations[:rank] / source.deviations[:rank], MAX_GAIN)
    weight = (target.axes[:, :rank] * gains) @ source.axes[:, :rank].T
    return weight, target.mean - weight @ source.mean


def start_connector(
    init: str, vision: Spectrum, language: Spectrum, settings: ConnectorSettings, seed: int
) -> PairedConnector:
    require_choice("init", init, STARTS)
    in_dim = len(vision.mean) // vision.source["shuffle"] ** 2
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        module = connector_class(settings.kind).sized(in_dim, len(language.mean), language.mean_norm, settings)
    if init == "portal":
        apply_portal(module, vision, language)
    encoder, lm = EncoderSpec.from_fields(vision.source["encoder"]), Backbone(**language.source["lm"])
    return PairedConnector(module, encoder, lm, settings.keep)


def apply_portal(connector: BaseConnector, source: Spectrum, target: Spectrum) -> None:
    connector.start_from(*map(torch.from_numpy, portal_map(source, target)))
