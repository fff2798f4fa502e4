import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from bridgelib import BridgeError, FewShotHead, StructuredAdapter
from bridgelib.adapter import selection
from bridgelib.adapter.arrays import unit_rows
from bridgelib.adapter.calibration import mixing_weights
from bridgelib.adapter.comparison import compare
from bridgelib.adapter.fewshot import Labelled
from bridgelib.adapter.gaussians import Gaussians
from bridgelib.adapter.mislabelled import mislabelled
from bridgelib.adapter.predictions import Predictions, reliability
from bridgelib.adapter.settings import AdapterSettings, ComparisonSettings
from bridgelib.adapter.transfer import hit_rate, transfer_scores
from tests.adapter.plain import clustered

CLASSES, DIM = 8, 96


def problem(counts, **options):
    """Shots in these numbers, a pool, test images and anchors."""
    embeddings, labels, anchors = clustered(len(counts), 166, DIM, **{"alignment": 0.3, "noise": 1.5} | options)
    everything = Labelled(unit_rows("x", embeddings), labels)
    ranks = everything.ranks(0)
    shots, pool = everything[ranks < np.array(counts)[labels]], everything[(ranks >= 16) & (ranks < 66)]
    return shots, pool, everything[ranks >= 66], unit_rows("a", anchors)


def fit(shots, anchors, *pool, **options):
    return FewShotHead.fit(shots.embeddings, shots.labels, anchors, *pool, **options)


def strangers(count):
    return clustered(4, count // 4, DIM, seed=9)[0]


def test_classes_without_shots_keep_zero_shots_order_whenever_they_are_named():
    shots, pool, test, anchors = problem([16, 0, 16, 0, 3, 0, 0, 0])
    rows, new = np.vstack([test.embeddings, unit_rows("x", strangers(40))]), [1, 3, 5, 6, 7]
    at_the_fit = fit(shots, anchors).probabilities(rows)
    np.testing.assert_allclose(fit(shots, anchors[:6]).probabilities(rows, new_anchors=anchors[6:]), at_the_fit, 1e-3)
    np.testing.assert_allclose(at_the_fit.sum(1), 1)
    assert (at_the_fit[:, new].argsort(1) == (rows @ anchors[new].T).argsort(1)).all()
    later = fit(shots, anchors[:5], pool.embeddings).probabilities(rows, anchors[5:])
    assert (later[:, 5:].argsort(1) == (rows @ anchors[5:].T).argsort(1)).all()


def test_the_gate_and_a_pool_each_add_and_a_poor_pool_takes_nothing_away():
    shots, pool, test, anchors = problem([16] * 4 + [0] * 4)

    def scored(scores):
        return transfer_scores(scores, test.labels, np.arange(CLASSES) < 4)

    def with_pool(unlabelled):
        return scored(fit(shots, anchors, unlabelled).probabilities(test.embeddings))

    zero_shot, alone, pooled = scored(test.embeddings @ anchors.T), with_pool(None), with_pool(pool.embeddings)
    assert pooled["joint_harmonic_mean"] > alone["joint_harmonic_mean"] + 0.05
    assert alone["joint_harmonic_mean"] > zero_shot["joint_harmonic_mean"] + 0.05
    assert pooled["new"] > zero_shot["new"] + 0.04
    skewed = pool.embeddings[(pool.labels % 3 == 0) | (pool.ranks(0) < 5)]
    for poor in (
        skewed,
        pool.embeddings[:1],
        pool.embeddings[:9],
        pool.embeddings[pool.labels < 4],
        strangers(400),
        [],
    ):
        assert with_pool(poor)["joint_harmonic_mean"] > alone["joint_harmonic_mean"] - 0.01


def test_a_rare_class_is_not_crowded_out():
    shots, _, test, anchors = problem([16, 16, 16, 16, 5, 3, 2, 1], alignment=0.1)
    rare = test[test.labels >= 6]
    adapter = StructuredAdapter.tuned(shots.embeddings, shots.labels, anchors)
    ours = hit_rate(fit(shots, anchors).probabilities(rare.embeddings), rare.labels)
    assert ours > hit_rate(adapter.scores(rare.embeddings, anchors), rare.labels) + 0.05


def test_probabilities_and_the_flag_are_calibrated_and_strangers_stand_out():
    shots, _, test, anchors = problem([16] * CLASSES, noise=3)
    head = fit(shots, anchors)
    found = reliability(Predictions.of(head, test))
    assert 60 < found["accuracy"] < 95
    assert found["calibration_error"] < 5
    assert 2 < found["unlike_any_shot"] < 9
    novelty = head.novelty(np.vstack([test.embeddings, strangers(100)]))
    assert roc_auc_score(np.arange(len(novelty)) >= len(test.labels), novelty) > 0.98


def test_wrong_labels_are_listed():
    shots, _, _, anchors = problem([0, 16, 16, 16, 1])
    wrong = np.flatnonzero(shots.labels == 1)[:2]
    shots.labels[wrong] = 3
    assert {(row, guess) for row, guess, _ in mislabelled(shots, anchors, 0)} == {(row, 1) for row in wrong}


@pytest.mark.parametrize("each", [3, 40], ids=["fewer shots than dimensions", "more"])
def test_the_distances_of_a_shot_left_out_match_a_refit(each):
    embeddings, labels, _ = clustered(3, each, 12)
    shots = Labelled(unit_rows("x", embeddings), labels)
    gaussians, rest = Gaussians.fit(shots), shots[1:]
    means = np.stack([rest.embeddings[rest.labels == label].mean(0) for label in range(3)])
    residuals, offsets = rest.embeddings - means[rest.labels], shots.embeddings[0] - means
    metric = np.linalg.inv(residuals.T @ residuals / gaussians.whitening.ridge + np.eye(12))
    plain = (offsets @ metric * offsets).sum(1) / (1 + 1 / np.bincount(rest.labels))
    np.testing.assert_allclose(np.exp(gaussians.left_out(shots).distances[0]), plain, atol=2e-5)
    seen_from_the_rest = np.vstack([shots.embeddings[:1], means]) - rest.embeddings.mean(0)
    products = (seen_from_the_rest @ metric @ seen_from_the_rest.T)[0, 1:]
    np.testing.assert_allclose(gaussians.left_out(shots).products[0], products, atol=2e-5)
    assert gaussians.left_out_own(shots)[0] == pytest.approx(np.log(plain[0]), abs=1e-2)


def test_the_mix_finds_the_weights_that_drew_the_labels():
    generator, weights = np.random.default_rng(0), np.array([2.0, -0.5])
    terms = generator.normal(size=(5000, 4, 2))
    labels = (terms @ weights + generator.gumbel(size=(5000, 4))).argmax(1)
    np.testing.assert_allclose(mixing_weights(terms, labels, np.array([9.0, 9]), np.full(2, 10.0)), weights, atol=0.1)


@pytest.mark.parametrize("counts", [[1, 0], [5, 0, 0], [1, 1], [2, 1, 0], [16, 16]], ids=str)
@pytest.mark.parametrize("settings", [{}, {"rank": 1}, {"rank": 0}, {"tuned": False, "epochs": 20}], ids=str)
def test_the_least_data_does_no_harm(counts, settings):
    shots, pool, test, anchors = problem(counts, noise=0.8)
    for unlabelled in (None, pool.embeddings):
        head = fit(shots, anchors, unlabelled, settings=AdapterSettings(**settings))
        assert np.isfinite(head.novelty(test.embeddings)).all()
        zero_shot = hit_rate(test.embeddings @ anchors.T, test.labels)
        assert hit_rate(head.probabilities(test.embeddings), test.labels) > zero_shot - 0.03


def test_identical_shots_and_more_classes_than_dimensions_give_probabilities():
    same = FewShotHead.fit(np.ones((6, 4)), [0, 1, 2] * 2, np.ones((4, 4)), np.ones((5, 4)))
    crowded = FewShotHead.fit(*clustered(12, 3, 4))
    for head in (same, crowded):
        np.testing.assert_allclose(head.probabilities(np.eye(4)).sum(1), 1)
        assert head.probabilities(np.ones(4)).shape == (len(head.anchors),)
        assert head.novelty(np.empty((0, 4))).shape == (0,)


def test_a_stored_head_answers_alike_and_takes_more_as_a_new_fit_would(tmp_path):
    shots, pool, test, anchors = problem([8, 8, 0, 8])
    first, more = shots[shots.labels < 3], shots[shots.labels == 3]
    for name in "ab":
        (head := fit(first, anchors[:3], pool.embeddings)).save(tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    loaded = FewShotHead.load(tmp_path / "a")
    np.testing.assert_allclose(loaded.probabilities(test.embeddings), head.probabilities(test.embeddings), atol=1e-4)
    extended = loaded.extended(more.embeddings, more.labels, anchors[3:])
    whole = fit(shots, anchors, pool.embeddings)
    np.testing.assert_allclose(extended.probabilities(test.embeddings), whole.probabilities(test.embeddings), atol=1e-3)
    assert extended.extended(more.embeddings, more.labels).counts.tolist() == [8, 8, 0, 8]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"unlabelled": np.ones((2, 3))}, r"unlabelled has shape \(2, 3\)"),
        ({"unlabelled": [[1, np.nan]]}, r"unlabelled\[0\] holds NaN"),
        ({"labels": [0, 2]}, "labels holds 2"),
        ({"anchors": np.ones((20_001, 2))}, "the limit is 20,000"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(BridgeError, match=message):
        FewShotHead.fit(**{"embeddings": np.eye(2), "labels": [0, 1], "anchors": np.eye(2)} | arguments)


def test_the_comparison_samples_the_classes_and_shows_what_the_pool_adds():
    shots, pool, test, anchors = problem([2] * CLASSES)
    found = compare(shots, test, fit(shots, anchors, pool.embeddings), ComparisonSettings(2, 5, ["gda"]), 0)
    assert found["compared_classes"] == 5
    assert list(found["methods"]) == ["adapter", "without_pool", "zero_shot", "gda"]
    assert found["methods"]["without_pool"]["transfer"]["new"] == found["methods"]["zero_shot"]["transfer"]["new"]


def test_tuned_chooses_on_a_sample_of_many_classes(monkeypatch):
    shots, _, test, anchors = problem([16] * CLASSES, alignment=0.1)
    monkeypatch.setattr(selection, "_MOST_SCORES", 200)
    monkeypatch.setattr(selection, "_CLASSES_SAMPLED", 4)
    adapter = StructuredAdapter.tuned(shots.embeddings, shots.labels, anchors)
    assert hit_rate(adapter.scores(test.embeddings, anchors), test.labels) > 0.9
