import pytest
import torch

from bridgelib import BridgeError, Connector
from bridgelib.captioning.connectors.grid import pixel_shuffle
from bridgelib.captioning.connectors.paired import PairedConnector
from bridgelib.captioning.settings import ConnectorSettings
from tests.devices import simulated


def test_the_reference_shape():
    connector, features = Connector(in_dim=768, hidden=1536, out_dim=1536, target_norm=0.896), torch.randn(2, 576, 768)
    assert sum(weight.numel() for weight in connector.parameters()) == 7_080_961
    assert connector(features).shape == (2, 144, 1536)
    assert connector(features, low=True).shape == (2, 64, 1536)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(connector(features).norm(dim=-1), torch.full((2, 144), 0.896))


def test_a_token_is_a_true_block_in_row_order():
    patches = torch.arange(8).view(2, 4, 1) * 10 + torch.arange(2)
    assert pixel_shuffle(patches, 2).tolist() == [[[0, 1, 10, 11, 40, 41, 50, 51], [20, 21, 30, 31, 60, 61, 70, 71]]]


@pytest.mark.parametrize("factor", [1, 2, 3, 4])
@pytest.mark.parametrize("grid", [(27, 27), (1, 5), (6, 7)])
def test_no_patch_is_dropped_and_low_mode_never_has_more_tokens(grid, factor):
    patches = torch.arange(grid[0] * grid[1]).view(*grid, 1)
    tokens = pixel_shuffle(patches, factor)
    assert tokens.unique().tolist() == patches.flatten().tolist()
    assert tokens.tolist() == pixel_shuffle(patches.numpy(), factor).tolist()
    assert all(
        0 < low <= full
        for low, full in zip(
            Connector(1, 1, 1, 1.0, shuffle=factor).token_grid(grid, low=True), tokens.shape, strict=False
        )
    )


@pytest.mark.parametrize("low", [False, True])
def test_mixed_grids_give_what_each_gives_alone(low):
    connector, images = Connector(3, 8, 5, 1.0), [torch.randn(*grid, 3) for grid in ((4, 12), (12, 4), (7, 7))]
    for image, tokens in zip(images, connector.each(images, low=low), strict=True):
        torch.testing.assert_close(tokens, connector(image.flatten(0, 1)[None], image.shape[:2], low=low)[0])


@pytest.mark.parametrize(("shape", "reason"), [((1, 48, 3), "grid"), ((1, 16, 4), "width 4"), ((16, 3), "shape")])
def test_features_of_the_wrong_shape_are_refused(shape, reason):
    with pytest.raises(BridgeError, match=reason):
        Connector(3, 8, 5, 1.0)(torch.zeros(shape))


def test_a_saved_connector_knows_its_two_models(world, tmp_path):
    original = world.model().paired
    original.save(tmp_path / "connector")
    loaded, image = PairedConnector.load(tmp_path / "connector"), world.store[min(world.paths)]
    assert torch.equal(loaded.tokens([image])[0], original.tokens([image])[0])
    with pytest.raises(BridgeError, match=r"llama-False@.*not for .*qwen3"):
        loaded.require_lm(world.models.lm("qwen3").backbone)
    with pytest.raises(BridgeError, match=r"naflex@.*come from .*fixed"):
        loaded.require_encoder(world.models.encoder())


@pytest.mark.parametrize(("side", "windows"), [(7, [1, 2, 1, 2, 1]), (12, [2, 1, 1, 2, 2, 1, 1, 2]), (1, [1])])
def test_the_pipelines_low_tokens_are_means_of_windows_that_do_not_overlap(side, windows):
    connector, features = Connector.sized(4, 6, 1.0, ConnectorSettings(shuffle=1)), torch.randn(side, side, 4)
    means = [window.mean((0, 1)) for rows in features.split(windows) for window in rows.split(windows, 1)]
    torch.testing.assert_close(connector(features.view(1, -1, 4), low=True), connector(torch.stack(means)[None]))


def test_pooling_runs_on_mps_where_the_sizes_do_not_divide():
    connector, features = Connector(4, 8, 6, 1.0), torch.randn(1, 196, 4)
    expected = connector(features, low=True)
    with simulated("mps"):
        found = connector.to("mps")(features.to("mps"), low=True).cpu()
    torch.testing.assert_close(found, expected)
