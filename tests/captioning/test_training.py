import numpy as np
import pytest
import torch

from bridgelib.captioning.dataset import CaptionSet
from bridgelib.captioning.settings import AlignSettings, TrainSettings
from bridgelib.captioning.training.alignment import align
from bridgelib.captioning.training.batches import plan_batches
from bridgelib.captioning.training.captions import train_captioner
from bridgelib.captioning.training.loop import Callbacks, optimise
from bridgelib.core.errors import BridgeError
from tests.faults import contents, killed_during_write
from tests.tiny import World


def sets(world, model, max_tokens=2048):
    return (CaptionSet(model, world.store, world.corpus.texts_of(split), max_tokens) for split in ("train", "val"))


def trained(world, folder, checkpoint=None, max_tokens=2048, **settings):
    model = world.model()
    settings = TrainSettings(**{"epochs": 3, "lr": 0.01, "mixed_modes": 0.3} | settings)
    state = train_captioner(
        *sets(world, model, max_tokens),
        settings,
        callbacks=Callbacks(checkpoint=checkpoint, seconds_between_checkpoints=0),
    )
    model.save(folder)
    return state


def train_in_a_new_process(models, world_folder, folder, checkpoint):
    trained(World(models, world_folder), folder, checkpoint)


def test_each_epoch_shows_each_example_once_in_batches_of_similar_length():
    lengths = np.random.default_rng(0).integers(50, 150, 1001)
    plan = plan_batches(lengths, 8, 2, seed=0)
    for epoch in (plan[:126], plan[126:]):
        assert sorted(np.concatenate(epoch)) == list(range(1001))
    assert sum(lengths[batch].max() * len(batch) for batch in plan) < 1.05 * 2 * lengths.sum()
    assert {frozenset(batch) for batch in plan[:126]}.isdisjoint(frozenset(batch) for batch in plan[126:])


def test_training_learns_to_use_the_image_and_leaves_the_language_model_alone(world):
    model = world.model()
    before = {name: weight.clone() for name, weight in model.lm.model.state_dict().items()}
    train, val = sets(world, model)
    start = val.mean_loss(low=False)
    train_captioner(train, val, TrainSettings(epochs=20, lr=0.01))
    wrong = [val.examples[number - 1].image for number in range(len(val))]
    assert val.mean_loss(low=False) < start - 0.5
    assert val.summed_losses(low=False).sum() < val.summed_losses(low=False, shown=wrong).sum()
    assert all(torch.equal(weight, before[name]) for name, weight in model.lm.model.state_dict().items())


def test_without_a_learned_prompt_its_offsets_stay_zero(world):
    fixed, learned = world.model(learned=False), world.model()
    for model in (fixed, learned):
        train_captioner(*sets(world, model), TrainSettings(epochs=1))
    assert not fixed.offsets.any()
    assert learned.offsets.all()


def test_a_token_budget_splits_a_step_without_changing_it(world, tmp_path):
    whole, split = (trained(world, tmp_path, max_tokens=budget, epochs=1).losses for budget in (2048, 50))
    assert whole == pytest.approx(split, rel=1e-4)


def test_mixed_modes_is_the_share_of_steps_in_the_other_mode(world, monkeypatch):
    model, modes = world.model(), []
    train, _ = sets(world, model)
    loss = train.training_loss
    monkeypatch.setattr(train, "training_loss", lambda members, low, **_: modes.append(low) or loss(members, low=low))
    train_captioner(train, None, TrainSettings(epochs=4, mixed_modes=0.25))
    assert np.mean(modes) == 0.25


@pytest.mark.parametrize("fault", ["kill", "full disk"])
def test_a_run_that_dies_while_saving_ends_with_an_unbroken_runs_bytes(world, tmp_path, fault, caplog):
    checkpoint = tmp_path / "checkpoint"
    killed_during_write(9, fault, train_in_a_new_process, world.models, world.folder, tmp_path / "died", checkpoint)
    with caplog.at_level("INFO"):
        resumed = trained(world, tmp_path / "resumed", checkpoint)
    unbroken = trained(world, tmp_path / "unbroken")
    assert "Resuming at step 8" in caplog.text
    assert contents(tmp_path / "resumed") == contents(tmp_path / "unbroken")
    assert (resumed.losses, resumed.validations) == (unbroken.losses, unbroken.validations)


def descend(losses, callbacks=Callbacks(), validations=()):
    """A weight that falls at each step, whatever the losses say. Returns its value at each validation too."""
    module, seen = torch.nn.Linear(1, 1), []

    def backward(step):
        module.weight.sum().backward()
        return losses[step]

    def validate():
        seen.append(module.weight.item())
        return validations[len(seen) - 1]

    groups = [{"params": [module.weight], "lr": 0.1}]
    due = range(1, len(validations) + 1)
    return seen, optimise(
        "train", module, groups, len(losses), backward, callbacks, validate=validate, validate_after=due
    )


def test_the_weights_of_the_best_validation_are_kept():
    seen, state = descend([1.0] * 3, validations=[3.0, 1.0, 2.0])
    assert seen[0] > state.module.weight.item() == seen[1] > seen[2]


def test_a_non_finite_loss_stops_with_its_cause_and_keeps_the_checkpoint(tmp_path):
    callbacks = Callbacks(checkpoint=tmp_path / "checkpoint", seconds_between_checkpoints=0)
    with pytest.raises(BridgeError, match=r"step 3 the loss is nan.*train.lr.*last good checkpoint"):
        descend([1.0, 2.0, float("nan")], callbacks)
    assert descend([9.0, 9.0, 3.0], callbacks)[1].losses == [1.0, 2.0, 3.0]


@pytest.mark.parametrize("every", [1, 2], ids=["two captions an image", "one caption an image"])
def test_alignment_teaches_the_tokens_the_images_colour(world, every):
    model, texts = world.model(), world.corpus.texts_of("train")[::every]
    losses = align(model.paired, model.lm, world.store, texts, AlignSettings(40, 0.01))
    assert losses[-1] < losses[0] / 2
    for row in world.corpus.texts_of("val")[::2]:
        tokens = model.paired.tokens([world.store[row.hash]])[0]
        nearest = torch.cosine_similarity(tokens[:, None], next(model.lm.embedding_rows()), dim=-1).argmax(1)
        assert row.text.split()[1] in model.lm.tokenizer.decode(nearest)


def test_alignment_leaves_the_connector_alone_where_no_word_recurs(world):
    model = world.model()
    assert align(model.paired, model.lm, world.store, world.corpus.texts_of("train")[:4], AlignSettings()) == []


def test_batches_draw_on_the_whole_store_however_it_is_laid_out():
    """Neighbours on disk must not become neighbours in training, as they do with a shuffle buffer."""
    lengths = np.random.default_rng(0).integers(50, 150, 60_000)
    order = np.concatenate(plan_batches(lengths, 8, 1, seed=0))
    assert abs(np.corrcoef(order, np.arange(len(order)))[0, 1]) < 0.02
    assert np.mean(order[1:] // 64 == order[:-1] // 64) < 0.003


@pytest.mark.parametrize(
    "damage", [lambda content: content[:999], lambda content: content[:-99] + bytes(99)], ids=["cut", "zeroed"]
)
def test_a_damaged_checkpoint_is_set_aside_and_training_starts_again(world, tmp_path, damage):
    expected = trained(world, tmp_path / "first", checkpoint := tmp_path / "state.safetensors", epochs=1).losses
    checkpoint.write_bytes(damaged := damage(checkpoint.read_bytes()))
    assert trained(world, tmp_path / "second", checkpoint, epochs=1).losses == expected
    assert checkpoint.with_suffix(".damaged").read_bytes() == damaged
