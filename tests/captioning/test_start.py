from dataclasses import asdict

import numpy as np
import pytest
import torch

from bridgelib.captioning.connectors.start import portal_map, start_connector
from bridgelib.captioning.settings import ConnectorSettings
from bridgelib.captioning.statistics.spectrum import Moments, Spectrum
from bridgelib.core.errors import BridgeError

_generator = np.random.default_rng(0)
SOURCE = _generator.normal(size=(900, 20)) @ _generator.normal(size=(20, 20)) + 3
TARGET = _generator.normal(size=(400, 10)) @ _generator.normal(size=(10, 10)) / 9 - 1


@pytest.fixture
def start(world):
    vision = Spectrum.of(Moments([SOURCE]), 6, {"encoder": asdict(world.spec), "shuffle": 2})
    language = Spectrum.of(Moments([TARGET]), 6, {"lm": {"id": "lm", "revision": "1"}})
    return lambda init="portal", hidden=10, seed=0: (
        start_connector(init, vision, language, ConnectorSettings(hidden=hidden), seed).module
    )


def test_before_gelu_the_source_has_the_targets_mean_and_covariance_on_its_top_axes(start):
    connector = start()
    mapped = connector.first(torch.tensor(SOURCE).float()).detach().numpy()
    variances, axes = np.linalg.eigh(np.cov(TARGET.T))
    np.testing.assert_allclose(mapped.mean(0), TARGET.mean(0), atol=1e-5)
    np.testing.assert_allclose(np.cov(mapped.T), (axes * variances)[:, -6:] @ axes[:, -6:].T, atol=1e-5)
    assert torch.equal(connector.second.weight, torch.eye(10))
    assert connector.scale.item() == pytest.approx(np.linalg.norm(TARGET, axis=1).mean())


def test_the_gain_is_capped():
    weight, _ = portal_map(Spectrum.of(Moments([SOURCE * 1e-6]), 6, {}), Spectrum.of(Moments([TARGET]), 6, {}))
    assert np.linalg.norm(weight, 2) == pytest.approx(100)


def test_a_wider_hidden_layer_starts_as_the_same_map_and_can_learn(start):
    features, wide = torch.randn(2, 16, 5), start(hidden=30, seed=1)
    torch.testing.assert_close(wide(features), start()(features))
    wide(features)[..., 0].sum().backward()
    assert wide.second.weight.grad[:, 10:].abs().min() > 0


def test_a_narrower_hidden_layer_is_explained(start):
    with pytest.raises(BridgeError, match="10 or more"):
        start(hidden=4)
    assert start("random", hidden=4).first.out_features == 4


def test_a_random_start_follows_the_seed_alone(start):
    state = torch.get_rng_state()
    first, again, other = (start("random", seed=seed).first.weight for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert torch.equal(torch.get_rng_state(), state)
