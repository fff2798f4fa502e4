import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from bridgelib.backbones.encoder.patches import even_grid
from bridgelib.backbones.encoder.settings import FeatureSettings
from bridgelib.backbones.encoder.spec import EncoderSpec
from bridgelib.backbones.encoder.vision import VisionEncoder
from bridgelib.backbones.presets import is_usual_encoder
from bridgelib.core.errors import BridgeError
from tests.standins import SIGLIP
from tests.tiny import BF16, FP32, INT8, needs_int8, picture


def stock_fixed(spec, images):
    pixels = spec.backbone.pretrained(transformers.SiglipImageProcessorPil)(images, return_tensors="pt")
    return spec.backbone.frozen(transformers.SiglipVisionModel)(**pixels, output_hidden_states=True)


@pytest.mark.parametrize("layer", [None, -1, -2, 0])
def test_fixed_resolution_matches_transformers_at_each_layer(models, layer):
    spec, images = models.encoder(layer=layer), [picture(0), picture(1, "blue", (9, 50))]
    stock = stock_fixed(spec, images)
    expected = stock.last_hidden_state if layer is None else stock.hidden_states[layer]
    for found, patches, pooled in zip(
        VisionEncoder(spec, FP32).encode(images), expected, stock.pooler_output, strict=True
    ):
        assert found.patches.shape == (5, 5, 32)
        np.testing.assert_allclose(found.patches.reshape(25, 32), patches, rtol=2e-3, atol=1e-3)
        np.testing.assert_allclose(found.pooled, pooled, atol=1e-4)


def test_naflex_with_mixed_grids_matches_transformers_one_by_one(models):
    spec = models.encoder("naflex")
    images = [picture(0, size=(60, 20)), picture(1, size=(30, 30)), picture(2, size=(8, 100))]
    encoded = list(VisionEncoder(spec, FP32).encode(images))
    assert [image.patches.shape[:2] for image in encoded] == [even_grid(i.height, i.width, 36) for i in images]
    assert len({image.patches.shape for image in encoded}) == 3
    processor, tower = (
        spec.backbone.pretrained(transformers.Siglip2ImageProcessorPil),
        spec.backbone.frozen(transformers.Siglip2VisionModel),
    )
    for image, found in zip(images, encoded, strict=True):
        rows, columns, _ = found.patches.shape
        resized = image.resize((4 * columns, 4 * rows), Image.BILINEAR)
        stock = tower(**processor(resized, do_resize=False, max_num_patches=rows * columns, return_tensors="pt"))
        np.testing.assert_allclose(found.patches.reshape(-1, 32), stock.last_hidden_state[0], rtol=2e-3, atol=1e-3)
        np.testing.assert_allclose(found.pooled, stock.pooler_output[0], atol=1e-4)


@given(st.integers(1, 9000), st.integers(1, 9000), st.integers(4, 1024))
def test_a_grid_is_even_and_within_the_budget(height, width, budget):
    rows, columns = even_grid(height, width, budget)
    assert rows % 2 == columns % 2 == 0
    assert budget / 4 <= rows * columns <= budget


@pytest.mark.parametrize(("size", "grid"), [((480, 640), (20, 28)), ((1080, 1920), (18, 32)), ((77, 77), (24, 24))])
def test_a_grid_keeps_the_aspect_ratio(size, grid):
    assert even_grid(*size, 576) == grid


def test_the_square_setting_gives_576_patches(models):
    encoder = VisionEncoder(models.encoder("naflex", max_patches=576, square=True), FP32)
    assert next(encoder.encode([picture(0, size=(64, 20))])).patches.shape == (24, 24, 32)


def test_wrong_settings_and_models_are_named(models):
    with pytest.raises(BridgeError, match="has 3 layers"):
        models.encoder(layer=7)
    with pytest.raises(BridgeError, match="is a llama model"):
        EncoderSpec.of(models.lm().backbone, FeatureSettings())
    with pytest.raises(BridgeError, match="layer=None, but these have 2"):
        models.encoder().require_same(models.encoder(layer=-2), "This connector")


def test_a_tower_that_transformers_runs_otherwise_is_refused(models):
    (encoder := VisionEncoder(models.encoder(), FP32)).check_against_stock()
    encoder._blocks.pop()
    with pytest.raises(BridgeError, match="gives other features here"):
        encoder.check_against_stock()


@pytest.mark.parametrize(("runtime", "least"), [(BF16, 0.998), pytest.param(INT8, 0.99, marks=needs_int8)], ids=str)
def test_the_real_tower_in_fewer_bits_stays_close_to_fp32(real_data, runtime, least):
    spec, paths = EncoderSpec.of(SIGLIP, FeatureSettings()), sorted((real_data / "formats/coco/val2017").iterdir())[:4]
    expected = stock_fixed(spec, [Image.open(path).convert("RGB") for path in paths]).last_hidden_state
    found = torch.tensor(np.stack([image.patches for image in VisionEncoder(spec, runtime).encode(paths)])).flatten(
        1, 2
    )
    assert torch.cosine_similarity(found.float(), expected, dim=-1).mean() > least


@pytest.mark.parametrize("runtime", [FP32, BF16, pytest.param(INT8, marks=needs_int8)], ids=str)
def test_the_encoder_that_extraction_takes_on_trust_passes_the_check(models, runtime):
    assert is_usual_encoder(SIGLIP)
    assert not is_usual_encoder(models.encoder().backbone)
    VisionEncoder(EncoderSpec.of(SIGLIP, FeatureSettings()), runtime).check_against_stock()
