import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from torch.nn import functional

from bridgelib.captioning import guide, reranking
from bridgelib.captioning.answering import answer_batch
from bridgelib.captioning.dataset import CaptionSet
from bridgelib.captioning.decoding import candidates
from bridgelib.captioning.guide import Guide
from bridgelib.captioning.search import Found, Hints
from bridgelib.captioning.settings import DecodeSettings
from bridgelib.captioning.turns import Question
from bridgelib.core.errors import BridgeError


@pytest.fixture
def described():
    """Token 7 is in one of two captions where the first value is positive. Token 1 is in all, and 9 in one."""
    pooled = torch.randn(300, 12, generator=torch.Generator().manual_seed(0))
    return pooled, [[[1, 7] if row[0] > 0 else [1], [1] if place else [1, 9]] for place, row in enumerate(pooled)]


def advice(pooled, captions, loss=1.0, strength=1.0):
    return Guide.fit(pooled, captions, loss).advice(pooled, torch.full([len(pooled)], strength))


def test_it_is_a_ridge_regression_on_the_shares_of_the_tokens_that_recur(described, monkeypatch):
    monkeypatch.setattr(guide, "_PENALTIES", torch.tensor([2.0]))
    monkeypatch.setattr(guide, "_IMAGES_AT_ONCE", 128)
    pooled, captions = described
    hints, units = advice(pooled, captions, 2.0, 2.0).hints, functional.normalize(pooled).numpy()
    shares = np.c_[np.ones(300), 0.5 * (units[:, 0] > 0)]
    assert hints.tokens.tolist() == [1, 7]
    np.testing.assert_allclose(hints.nats, 4 * (Ridge(2).fit(units, shares).predict(units) - shares.mean(0)), atol=0.01)


def test_images_that_foretell_nothing_give_hardly_any_hints(described):
    pooled, captions = described
    telling, shuffled = (advice(own, captions).hints.nats.abs().max() for own in (pooled, pooled.flip(0)))
    assert shuffled < telling / 5
    assert Guide.fit(pooled[:2], captions[:2], 1.0) is None


def test_the_caption_that_says_what_is_expected_in_the_expected_order_wins():
    pooled = torch.eye(2).repeat(20, 1)
    captions = [[[1, 2, 3]], [[1, 0, 5]]] * 20
    found = [Found(0.0, [1]), Found(0.0, [1, 3, 2]), Found(-0.1, [1, 2, 3]), Found(-0.1, [1, 0, 5]), Found(0.0, [999])]
    first, second = (advice(pooled, captions, loss=2.0).ranked(image, found) for image in (0, 1))
    assert [one.tokens for one in first[:2]] == [[1, 2, 3], [1, 3, 2]]
    assert second[0].tokens == [1, 0, 5]
    assert first[0].merit == pytest.approx(-0.1 + 2 * guide._CONSENSUS_WEIGHT, abs=0.01)
    # Of that order, two tokens are expected in half of the images, and two pairs were never seen.
    assert first[1].merit == pytest.approx(guide._CONSENSUS_WEIGHT * 2 / (2 + 2 * np.log2(40) ** 2) ** 0.5, abs=0.01)


def test_a_model_that_is_sure_of_its_words_keeps_its_choice():
    found = [Found(0.0, [1]), Found(-0.1, [1, 2, 3])]
    assert advice(torch.eye(2).repeat(20, 1), [[[1, 2, 3]], [[1, 0, 5]]] * 20, loss=0.01).ranked(0, found)[
        0
    ].tokens == [1]


def test_a_token_gains_only_the_first_time_and_only_for_its_own_image():
    hints = Hints(torch.tensor([1, 3]), torch.tensor([[1.0, 2.0], [-1.0, 5.0]]))
    scores = hints.add_to(torch.zeros(4, 4), torch.tensor([[0], [3], [1], [2]]))
    assert scores.tolist() == [[0, 1, 0, 2], [0, 1, 0, 0], [0, 0, 0, 5], [0, -1, 0, 5]]


def test_it_steers_captions_and_leaves_questions_alone(world):
    model, rows = world.model(), world.corpus.texts_of("val")[::2]
    model.guide = CaptionSet(model, world.store, world.corpus.texts_of("train")).guide(1.0)
    asked = [(world.store[row.hash], question) for question in (Question(), Question("Why?")) for row in rows]
    plain, guided = (
        answer_batch(model, asked, DecodeSettings(1, max_tokens=1, guidance=nats), low=False) for nats in (0, 1e3)
    )
    assert guided[: len(rows)] == [row.text.split()[1] for row in rows] != plain[: len(rows)]
    assert guided[len(rows) :] == plain[len(rows) :]
    assert CaptionSet(model, world.store, world.questions().texts).guide(1.0) is None


def test_re_ranking_takes_the_caption_that_the_text_tower_matches_best(world, monkeypatch):
    monkeypatch.setattr(reranking, "_MATCH_WEIGHT", 1e6)
    model, image = world.model(), world.store[next(iter(world.paths))]
    asked = [(image, Question()), (image, Question("Why?"))]
    captions, answers = candidates(model, asked, DecodeSettings(reranking.BEAMS, max_tokens=3))
    texts = torch.tensor(
        reranking.TextEncoder(world.spec.backbone, model.lm.runtime).encode([one.text for one in captions])
    )
    best = int(functional.cosine_similarity(texts, torch.tensor(image.pooled)).argmax())
    assert best > 0
    found = answer_batch(model, asked, DecodeSettings(max_tokens=3, rerank=True), low=False)
    assert found == [captions[best].text, answers[0].text]
    with pytest.raises(BridgeError, match="needs SigLIP's text tower"):
        reranking.require_text_tower(world.models.vlm("idefics3"))
