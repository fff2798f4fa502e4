import numpy as np
import pytest

from bridgelib import StructuredAdapter
from bridgelib.adapter.arrays import unit_rows
from bridgelib.adapter.baselines import BASELINES
from bridgelib.adapter.fewshot import Labelled
from bridgelib.adapter.ridge import Ridge
from bridgelib.adapter.transfer import hit_rate, transfer_scores
from bridgelib.adapter.validation import chosen_setting, fit_with
from tests.adapter.plain import clustered


def problem(classes, **options):
    """A pool to draw shots from, test images, and anchors."""
    embeddings, labels, anchors = clustered(classes, 56, 128, **options)
    everything = Labelled(unit_rows("x", embeddings), labels)
    rows = np.arange(len(labels))
    return everything[rows < 16 * classes], everything[rows >= 16 * classes], unit_rows("a", anchors)


def tuned(shots, anchors, **options):
    return StructuredAdapter.tuned(shots.embeddings, shots.labels, anchors, **options)


def test_it_learns_the_base_classes_and_keeps_the_new_ones():
    pool, test, anchors = problem(20)
    is_base = np.arange(20) < 10
    adapter = tuned(pool[pool.labels < 10], anchors[:10])
    ours, zero_shot = (
        transfer_scores(s, test.labels, is_base)
        for s in (adapter.scores(test.embeddings, anchors), test.embeddings @ anchors.T)
    )
    assert ours["base"] > 0.99 > zero_shot["base"] + 0.1
    assert ours["new"] > zero_shot["new"] - 0.03
    assert ours["joint_harmonic_mean"] > zero_shot["joint_harmonic_mean"]


@pytest.mark.parametrize(
    "counts", [[1, 1], [16, 16], [1] * 6, [16, 1, 2, 16, 3, 1], [8, 8, 0, 0], [5, 0, 0], [1, 0]], ids=str
)
def test_few_unbalanced_or_missing_shots_do_no_harm(counts):
    pool, test, anchors = problem(len(counts), alignment=0.15)
    adapter = tuned(pool[pool.ranks(0) < np.array(counts)[pool.labels]], anchors)
    assert (
        hit_rate(adapter.scores(test.embeddings, anchors), test.labels)
        >= hit_rate(test.embeddings @ anchors.T, test.labels) - 0.02
    )
    assert 0 < adapter.temperature < np.inf


@pytest.mark.parametrize("shots", [1, 16])
def test_it_stays_at_zero_shot_where_that_is_already_right(shots):
    pool, test, anchors = problem(8, alignment=0.9, noise=0.3)
    assert np.abs(tuned(pool.shots(shots, 0), anchors).transform(test.embeddings) - test.embeddings).max() < 1e-6


def test_identical_shots_and_more_classes_than_dimensions_give_a_finite_map():
    same = StructuredAdapter.tuned(np.ones((6, 4)), [0, 1, 2] * 2, np.ones((3, 4)))
    crowded = StructuredAdapter.tuned(*clustered(12, 3, 5))
    assert np.isfinite(same.transform(np.eye(4))).all()
    assert crowded.rank == 5


def test_a_rank_caps_the_map():
    pool, test, anchors = problem(6)
    assert tuned(pool, anchors, rank=2).n_params() == 128 + 2 * 128 * 2
    # The contrasts of 6 classes span 5 dimensions, so that rank loses nothing.
    np.testing.assert_allclose(
        *(tuned(pool, anchors, rank=rank).transform(test.embeddings) for rank in (5, None)), atol=1e-5
    )


@pytest.mark.parametrize("each", [2, 8], ids=["fewer shots than dimensions", "more"])
def test_the_leave_one_out_formula_matches_a_refit(each):
    embeddings, labels, anchors = clustered(3, each, 12)
    shots = unit_rows("x", embeddings).astype(float)
    targets = np.eye(3)[labels] - 1 / 3
    penalty = 0.4 * (shots.var(0).sum() + 1e-6) * np.eye(12)
    refit = np.linalg.solve(shots[1:].T @ shots[1:] + penalty, shots[1:].T @ targets[1:])
    fit = Ridge(shots, labels, anchors)
    np.testing.assert_allclose(fit.left_out(0.4)[0, 0], fit.unit * (1 + 0.7 / each) * shots[0] @ refit, atol=1e-6)


@pytest.mark.parametrize("name", sorted(BASELINES.keys() - {"zero_shot"}))
def test_each_baseline_learns_and_puts_its_scores_in_the_anchors_order(name):
    pool, test, anchors = problem(6, alignment=0.15)
    taught = np.isin(np.arange(6), [1, 3, 4, 5])
    trial = BASELINES[name], pool[taught[pool.labels]], anchors, 0
    scorer = fit_with(*trial, chosen_setting(*trial, for_transfer=False))
    ours, zero_shot = (
        transfer_scores(s, test.labels, taught) for s in (scorer(test.embeddings), test.embeddings @ anchors.T)
    )
    assert ours["base"] > zero_shot["base"] + 0.05
    if name in ("linear_probe", "tip_adapter", "gda"):
        assert ours["new"] == zero_shot["new"]


def test_transfer_scores_by_hand():
    scores = np.array([[3, 1, 0, 0], [2, 1, 0, 0], [9, 0, 2, 1], [0, 0, 1, 2]])
    found = transfer_scores(scores, np.arange(4), np.array([True, True, False, False]))
    assert found == pytest.approx({"base": 0.5, "new": 1.0, "harmonic_mean": 2 / 3, "joint_harmonic_mean": 0.5})


def test_more_shots_include_the_fewer():
    pool, _, _ = problem(3)
    fewer, more = (set(map(bytes, pool.shots(count, 1).embeddings)) for count in (2, 5))
    assert len(fewer) == 6
    assert fewer < more
    assert fewer != set(map(bytes, pool.shots(2, 2).embeddings))
