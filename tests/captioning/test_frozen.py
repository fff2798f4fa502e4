import copy

import pytest
import torch

from bridgelib.backbones.language import shortlist
from bridgelib.captioning.dataset import CaptionSet
from bridgelib.captioning.settings import TrainSettings
from bridgelib.captioning.training import frozen
from bridgelib.captioning.training.captions import train_captioner
from bridgelib.captioning.training.clipping import with_clipped_gradients


def caption_set(world, name="llama", **prompt):
    return CaptionSet(world.model(name, **prompt), world.store, world.corpus.texts_of("train"))


@pytest.mark.parametrize("name", ["llama", "gemma2", "granite", "gpt2"])
def test_a_shortlist_gives_the_models_own_loss_among_its_tokens(world, monkeypatch, name):
    monkeypatch.setattr(shortlist, "_RIVALS", 40)
    train = caption_set(world, name)
    short, examples = train.shortlist(), train.examples[:3]
    inputs = [world.store[example.image] for example in examples], [example.turns for example in examples]
    targets = torch.tensor([token for turns in inputs[1] for turn in turns for token in turn.answer])
    whole = train.model.logits(inputs, low=False)
    assert len(short.ids) < whole.shape[1] / 2
    expected = whole[:, short.ids].logsumexp(1) - whole[range(len(targets)), targets]
    torch.testing.assert_close(
        train.training_loss(range(3), low=False, shortlist=short), expected.sum(), atol=1e-4, rtol=1e-4
    )


def test_the_rivals_are_the_tokens_that_the_model_likes_most(monkeypatch):
    monkeypatch.setattr(shortlist, "_RIVALS", 2)
    liking = torch.tensor([0.0, 5.0, 1.0, 4.0, 0.0, 2.0])
    assert shortlist.Shortlist(torch.nn.Linear(2, 6), torch.tensor([4]), liking).ids.tolist() == [1, 3, 4]


def test_a_small_vocabulary_gets_no_shortlist(world):
    assert caption_set(world).shortlist() is None


def test_teaching_the_prompt_lowers_the_loss_and_leaves_the_connector_alone(world):
    train = caption_set(world)
    before, weights = train.mean_loss(low=False), copy.deepcopy(train.model.connector.state_dict())
    frozen.teach_prompt(train, low=False, seed=0)
    assert train.mean_loss(low=False) < before - 0.1
    assert all(torch.equal(weight, weights[name]) for name, weight in train.model.connector.state_dict().items())
    assert all(weight.requires_grad and weight.grad is None for weight in train.model.parameters())


def test_only_a_new_learned_prompt_is_taught_first(world, monkeypatch):
    taught = []
    monkeypatch.setattr(frozen, "teach_prompt", lambda train, **_: taught.append(train.model))
    new = world.model()
    for model in (new, new, world.model(learned=False)):
        frozen.train_frozen(model, world.corpus, world.store, TrainSettings(epochs=1))
    assert taught == [new]


def test_no_soft_tokens_gradient_passes_the_limit_and_the_others_stay():
    tokens = torch.ones(8, 2, requires_grad=True)
    gradient = torch.tensor([[0.0, 0], [0, 0], [0, 0], [0, 0], [0, 0], [0, 1], [3, 4], [-60, 80]])
    with_clipped_gradients(tokens * 1, 2.0).backward(gradient)
    torch.testing.assert_close(tokens.grad, torch.cat([gradient[:7], torch.tensor([[-6.0, 8]])]))


def test_clipping_reaches_training_and_does_not_depend_on_how_a_step_is_split(world):
    def trained(token_clip, max_tokens=None):
        train = CaptionSet(world.model(), world.store, world.corpus.texts_of("train"), max_tokens)
        return train_captioner(train, None, TrainSettings(epochs=1, token_clip=token_clip)).losses

    assert trained(1.0) == pytest.approx(trained(1.0, max_tokens=1), abs=1e-4)
    assert trained(1.0) != pytest.approx(trained(None), abs=1e-3)
