import numpy as np
import pytest

from bridgelib.captioning.connectors.grid import pixel_shuffle
from bridgelib.captioning.settings import StatisticsSettings
from bridgelib.captioning.statistics.language import language_spectrum
from bridgelib.captioning.statistics.spectrum import Moments, Spectrum
from bridgelib.captioning.statistics.vision import vision_spectrum
from bridgelib.core.errors import BridgeError

ROWS = np.random.default_rng(0).normal(size=(500, 12)) * np.arange(1, 13)


def test_streamed_moments_are_exact_beside_a_huge_offset():
    moments = Moments(np.array_split(ROWS + 1e7, 7))
    np.testing.assert_allclose(moments.covariance, np.cov(ROWS.T), atol=1e-7)
    np.testing.assert_allclose(moments.mean, ROWS.mean(0) + 1e7, rtol=1e-14)


def test_axes_and_their_signs_do_not_depend_on_the_order_of_the_rows():
    first, second = (Spectrum.of(Moments(np.array_split(rows, 3)), 5, {}) for rows in (ROWS, -ROWS[::-1]))
    np.testing.assert_allclose(first.axes, second.axes, atol=1e-9)
    np.testing.assert_allclose((ROWS @ first.axes).std(0, ddof=1), first.deviations)


def test_duplicates_cut_the_rank():
    assert len(Spectrum.of(Moments([np.tile(ROWS[:4], (50, 1))]), 10, {}).deviations) == 3


@pytest.mark.parametrize(
    ("rows", "reason"), [(np.full((9, 4), 0.1), "the same"), (ROWS * np.nan, "NaN"), (ROWS[:1], "at least 2")]
)
def test_a_pool_without_axes_is_refused(rows, reason):
    with pytest.raises(BridgeError, match=reason):
        Spectrum.of(Moments([rows]), 3, {})


def test_vision_statistics_hold_each_images_own_tokens_and_no_padding(world):
    images = list(world.paths)[:9]
    tokens = np.concatenate([pixel_shuffle(world.store[image].patches, 2).reshape(-1, 128) for image in images]).astype(
        float
    )
    spectrum = vision_spectrum(world.store, images, 2, StatisticsSettings())
    np.testing.assert_allclose(spectrum.mean, tokens.mean(0), atol=1e-9)
    assert spectrum.total_variance == pytest.approx(tokens.var(0, ddof=1).sum())


def test_language_statistics_use_scaled_rows_and_can_drop_short_ones(models):
    lm = models.lm("gemma2")
    norms = (lm.model.get_input_embeddings().weight * 32**0.5).norm(dim=1)
    assert language_spectrum(lm, 8).mean_norm == pytest.approx(float(norms.mean()))
    cut = float(norms.mean())
    assert language_spectrum(lm, 8, cut).mean_norm == pytest.approx(float(norms[norms >= cut].mean()))
