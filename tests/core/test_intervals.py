import numpy as np
import pytest

from bridgelib.core.intervals import of_share, over_items, over_seeds


def test_intervals_by_hand():
    assert of_share(np.ones(10)) == pytest.approx([72.25, 100], abs=0.01)
    assert over_seeds([1, 2, 3]) == pytest.approx({"mean": 2, "margin": 2.484}, abs=1e-3)


def mean_of(values):
    return lambda sample: {"mean": values[sample].mean()}


def test_the_bootstrap_of_a_mean_is_the_normal_interval():
    values = np.random.default_rng(1).normal(5, 2, 400)
    reach = 1.96 * values.std() / 20
    assert over_items(400, mean_of(values))["mean"] == pytest.approx(
        [values.mean() - reach, values.mean() + reach], abs=0.12 * reach
    )


def test_the_bootstrap_holds_the_true_mean_95_times_in_100():
    samples = np.random.default_rng(2).normal(size=(300, 100))
    held = [low < 0 < high for values in samples for low, high in over_items(100, mean_of(values)).values()]
    assert 0.92 < np.mean(held) < 0.98


def test_scores_are_resampled_in_pairs_and_the_same_way_each_time():
    values = np.arange(50.0)

    def scores(sample):
        return {"mean": values[sample].mean(), "gain": (values + 1)[sample].mean() - values[sample].mean()}

    assert over_items(50, scores) == over_items(50, scores)
    assert over_items(50, scores)["gain"] == pytest.approx([1, 1])
