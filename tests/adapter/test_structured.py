import copy
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from bridgelib import BridgeError, StructuredAdapter
from tests.adapter.plain import clustered, plain_fit

X, Y, A = clustered(4, 6, 16)
FITTED = {
    "structured": StructuredAdapter(16, rank=3, weight_decay=0.01).fit(X, Y, A, epochs=40),
    "full": StructuredAdapter(16, weight_decay=0.01, full=True).fit(X, Y, A, epochs=40),
    "tuned": StructuredAdapter.tuned(X, Y, A),
}
adapters = st.sampled_from(list(FITTED)).map(FITTED.get)
few = settings(max_examples=20, deadline=None)


def spoiled(array, value, row=2):
    array = array.astype(float)
    array[row, ...] = value
    return array


@pytest.mark.parametrize("options", [{}, {"weight_decay": 0.01}, {"rank": 0}, {"full": True, "weight_decay": 0.1}])
def test_fit_gives_what_autograd_gives(options):
    problem = clustered(7, 9, 48)
    adapter = StructuredAdapter(48, **options).fit(*problem, epochs=60, seed=3)
    weights, temperature = plain_fit(adapter, *problem, epochs=60, seed=3)
    assert adapter.temperature == pytest.approx(temperature, rel=1e-4)
    for name, weight in weights.items():
        np.testing.assert_allclose(adapter.weights[name], weight, atol=2e-4)


@pytest.mark.parametrize("adapter", FITTED.values(), ids=FITTED)
def test_the_map_has_its_stated_form(adapter):
    w = adapter.weights
    mapped = X + X @ w["W"].T if adapter.full else X + w["diag"] * X + X @ w["V"] @ w["U"].T
    unit = mapped / np.linalg.norm(mapped, axis=1, keepdims=True)
    np.testing.assert_allclose(adapter.transform(X), unit, atol=1e-5)
    np.testing.assert_allclose(adapter.scores(X, A), unit @ (A.T / np.linalg.norm(A, axis=1)), atol=1e-5)
    assert np.array_equal(adapter.predict(X, A), adapter.scores(X, A).argmax(1))
    assert adapter.n_params() == sum(weight.size for weight in w.values())


@few
@given(adapters, arrays(float, (4, 1), elements=st.floats(-200, 200)).map(lambda power: 10**power))
def test_an_anchors_length_never_matters(adapter, lengths):
    np.testing.assert_allclose(adapter.scores(X, A * lengths), adapter.scores(X, A), atol=1e-5)
    refitted = StructuredAdapter(16, rank=3, weight_decay=0.01).fit(X, Y, A * lengths, epochs=40)
    np.testing.assert_allclose(refitted.scores(X, A), FITTED["structured"].scores(X, A), atol=1e-3)


@pytest.mark.parametrize(
    "before", [StructuredAdapter(16), FITTED["structured"], FITTED["full"]], ids=["new", "fitted", "full"]
)
@pytest.mark.parametrize(
    "change",
    [
        {"embeddings": X[:, :5]},
        {"embeddings": X[:0], "labels": Y[:0]},
        {"embeddings": spoiled(X, np.nan)},
        {"embeddings": spoiled(X, 0)},
        {"embeddings": X.astype(str)},
        {"anchors": spoiled(A, np.inf)},
        {"labels": Y[1:]},
        {"labels": Y - 1},
        {"labels": Y + 1},
        {"labels": Y / 2},
        {"labels": Y.astype(str)},
        {"epochs": 0},
        {"epochs": 2.5},
        {"lr": 0},
        {"lr": 1e30},
        {"lr": 1e300},
        {"lr": 1e30, "epochs": 1},
        {"init_temp": -1},
        {"init_temp": 1e-45},
    ],
    ids=lambda change: "-".join(change),
)
def test_a_failed_fit_changes_nothing(before, change):
    adapter = copy.deepcopy(before)
    with pytest.raises(BridgeError):
        adapter.fit(**{"embeddings": X, "labels": Y, "anchors": A, "epochs": 5} | change)
    np.testing.assert_equal(vars(adapter), vars(before))


@few
@given(adapters, st.sampled_from([np.nan, np.inf, -np.inf]), st.integers(0, 23), st.integers(0, 15))
def test_nan_never_becomes_class_0(adapter, value, row, column):
    embeddings = X.copy()
    embeddings[row, column] = value
    with pytest.raises(BridgeError, match=rf"embeddings\[{row}\] holds NaN"):
        adapter.predict(embeddings, A)
    with pytest.raises(BridgeError, match="anchors"):
        adapter.predict(X, spoiled(A, value))


@few
@given(st.integers(0, 2**40))
def test_the_global_generators_and_the_inputs_are_untouched(seed):
    before = copy.deepcopy([torch.get_rng_state().numpy(), np.random.get_state(), X, Y, A])
    first, again = (StructuredAdapter(16).fit(X, Y, A, epochs=2, seed=seed) for _ in range(2))
    StructuredAdapter.tuned(X, Y, A, seed=seed)
    np.testing.assert_equal([torch.get_rng_state().numpy(), np.random.get_state(), X, Y, A], before)
    np.testing.assert_equal(first.weights, again.weights)


def test_it_takes_what_numpy_users_pass():
    adapter = StructuredAdapter(16, rank=3, weight_decay=0.01).fit(X.tolist(), Y.tolist(), A.tolist(), epochs=40)
    expected = FITTED["structured"].scores(X, A)
    for embeddings in (X.tolist(), X.astype(np.float16), X.astype(float), np.asfortranarray(X), X[::-1][::-1]):
        np.testing.assert_allclose(adapter.scores(embeddings, A), expected, atol=2e-3)
    assert adapter.predict(X[3], A) == expected[3].argmax()
    assert adapter.transform(X[3]).shape == (16,)
    assert adapter.scores(X[:0], A).shape == (0, 4)


@pytest.mark.parametrize(
    "use", [lambda a: a.transform(X), lambda a: a.scores(X, A), lambda a: a.predict(X, A), lambda a: a.save("x")]
)
def test_unfitted_use_raises(use):
    with pytest.raises(RuntimeError, match="not fitted"):
        use(StructuredAdapter(16))


@pytest.mark.parametrize("adapter", FITTED.values(), ids=FITTED)
def test_it_saves_and_loads(adapter, tmp_path):
    adapter.save(tmp_path / "adapter.safetensors")
    np.testing.assert_equal(vars(StructuredAdapter.load(str(tmp_path / "adapter.safetensors"))), vars(adapter))


def test_predict_on_a_million_rows_stays_in_bounded_memory():
    embeddings, anchors = np.broadcast_to(X[0].astype(np.float16), (1_000_000, 16)), np.tile(A, (50, 1))
    tracemalloc.start()
    labels = FITTED["structured"].predict(embeddings, anchors)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(labels) == 1_000_000
    assert peak < labels.nbytes + 16e6


def test_tuning_and_predicting_import_no_torch():
    script = (
        "import sys, numpy as np, bridgelib; x = np.eye(4); "
        "bridgelib.StructuredAdapter.tuned(x, [0, 0, 1, 1], x[:2]).predict(x, x); print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
