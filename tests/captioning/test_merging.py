import pytest
import torch

from bridgelib.captioning.connectors.merging import kept, merged
from bridgelib.captioning.connectors.paired import PairedConnector
from bridgelib.captioning.dataset import CaptionSet
from bridgelib.captioning.turns import Question


def test_like_tokens_become_one_and_a_rare_one_stays():
    kinds = torch.tensor([0] * 20 + list(range(1, 12)) + [3] * 5)
    tokens = (3 * torch.eye(16)[kinds] + 0.01 * torch.randn(36, 16)).requires_grad_()
    (found,) = merged([tokens], 1 / 3)
    assert sorted(found.argmax(1).tolist()) == list(range(12))
    assert found.norm(dim=1).tolist() == pytest.approx([3] * 12, abs=0.05)
    found.sum().backward()
    assert tokens.grad.abs().sum(1).min() > 0


def test_an_image_is_merged_alike_in_any_company_even_if_its_tokens_are_all_the_same():
    torch.manual_seed(0)
    images = [torch.randn(49, 8), torch.randn(49, 8), torch.ones(60, 8), torch.randn(5, 8)]
    together = merged(images, 0.33)
    assert list(map(len, together)) == [kept(len(image), 0.33) for image in images] == [16, 16, 20, 5]
    for image, found in zip(images, together, strict=True):
        torch.testing.assert_close(found, merged([image], 0.33)[0])
    torch.testing.assert_close(together[2], torch.ones(20, 8))
    assert torch.equal(merged(images, 1)[0], images[0])


def test_a_model_reads_as_many_tokens_as_it_counts_and_keeps_the_share_in_its_file(world, tmp_path, monkeypatch):
    monkeypatch.setattr("bridgelib.captioning.connectors.merging._LEAST_TOKENS", 2)
    whole, model = world.model(), world.model(keep=0.5)
    image, texts = next(iter(world.paths)), world.corpus.texts_of("val")
    count = model.paired.token_count(world.store.grid(image))
    assert count < whole.paired.token_count(world.store.grid(image))
    around = model.prompter.prefix_length(0) + len(model.prompter.tokens(Question()))
    assert len(model.prefix(world.store[image])) == around + count
    assert (CaptionSet(model, world.store, texts).lengths < CaptionSet(whole, world.store, texts).lengths).all()
    model.paired.save(tmp_path / "connector")
    assert PairedConnector.load(tmp_path / "connector").keep == 0.5
