from types import SimpleNamespace

import pytest

from bridgelib.captioning import estimate
from bridgelib.captioning.dataset import CaptionSet
from bridgelib.captioning.training.frozen import train_frozen
from bridgelib.core import speed
from bridgelib.inference.fit_settings import FitSettings
from tests.tiny import FP32

GIVEN = {"init": "portal", "encoder": "", "lm": "", "seed": 0, "trust_remote_code": False, "align.epochs": 0}


@pytest.mark.parametrize("change", [{"train.epochs": 1}, {"train.epochs": 4}, {"train.prompt_lr": 0}], ids=str)
def test_training_is_counted_as_the_passes_that_it_makes(world, monkeypatch, change):
    settings, model, passes = FitSettings.of(GIVEN | change), world.model(), []
    for name, directions in (("training_loss", 2), ("losses", 1)):

        def counted(own, members, *, run=getattr(CaptionSet, name), directions=directions, **options):  # noqa: B008
            passes.append(directions * len(members))
            return run(own, members, **options)

        monkeypatch.setattr(CaptionSet, name, counted)
    train_frozen(model, world.corpus, world.store, settings.train)

    monkeypatch.setattr(estimate, "_parameters", lambda _: 1 / 2)
    monkeypatch.setattr(estimate, "measure", lambda *_: (1, 1))
    for share in ("_TRAINING", "_GAIN_IN_FP32"):
        monkeypatch.setattr(estimate, share, 1)
    costs = estimate.costs(world.corpus, model.paired, model.prompter, settings, FP32, fresh=True)
    assert costs["training"] == pytest.approx(sum(passes), rel=0.05)


@pytest.mark.parametrize(
    ("seconds", "words"),
    [(44, "under a minute"), (50, "about 1 minute"), (1130, "about 19 minutes"), (50_000, "about 14 hours")],
)
def test_a_time_is_said_no_more_exactly_than_it_is_known(seconds, words):
    assert speed.in_words(seconds) == words


@pytest.mark.parametrize("rate", [5e10, 5e13])
def test_the_trial_finds_a_devices_rate_despite_the_time_to_launch(monkeypatch, rate):
    now = [0.0]

    def product(matrix):
        now[0] += 3e-5 + 2 * len(matrix) ** 3 / rate
        return matrix

    monkeypatch.setattr(speed, "time", SimpleNamespace(perf_counter=lambda: now[0]))
    monkeypatch.setattr(speed, "FrozenLinear", lambda _: product)
    assert speed.operations_a_second(FP32) == pytest.approx(rate, rel=0.06)
