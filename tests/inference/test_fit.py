import logging
import re

import pytest

from bridgelib import Captioner
from bridgelib.backbones.presets import BUILT_IN, USUAL_ENCODER, USUAL_LM
from bridgelib.core.errors import BridgeError
from bridgelib.core.speed import in_words
from bridgelib.data.fingerprints import Fingerprints
from bridgelib.inference.packing import pack_bundle
from bridgelib.pipeline.params import read_params
from bridgelib.pipeline.presets import project_presets


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_a_fit_has_a_projects_presets_and_models():
    assert project_presets() == BUILT_IN
    assert [read_params()[key] for key in ("encoder", "lm")] == [USUAL_ENCODER, USUAL_LM]


def test_a_fit_learns_says_how_long_and_saves_a_whole_bundle(world, models, tmp_path, caplog):
    options = {"encoder": world.spec.backbone.id, "lm": models.lm().backbone.id}
    settings = {"features": {"max_patches": 36}, "lora.epochs": 20, "lora.lr": 0.02, "train.epochs": "auto"}
    with caplog.at_level(logging.INFO):
        captioner = Captioner.fit(world.folder / "captions.csv", settings=settings, **options)
    assert re.search("the captioner takes .* for features, .* for training", caplog.text)
    rows = world.corpus.texts_of("val")[::2]
    said = captioner.caption(paths := [world.paths[row.hash] for row in rows])
    assert all(row.text.split()[1] in caption for row, caption in zip(rows, said, strict=True))

    captioner.save(tmp_path / "model")
    assert Captioner.load(tmp_path / "model").caption(paths) == said
    assert len(Fingerprints.load(tmp_path / "model").rows) == len(world.corpus.texts_of("train")) // 2
    assert '"epochs": 20' in (tmp_path / "model/README.md").read_text()


def test_a_fit_goes_on_from_a_bundle_or_a_pretrained_model(world, models, bundles, tmp_path):
    for number, init in enumerate([bundles / "captioner", models.vlm("idefics3").id]):
        Captioner.fit(world.folder / "captions.csv", init=init).save(tmp_path / str(number))
        assert "trained further from its parent" in (tmp_path / f"{number}/README.md").read_text()
        assert (tmp_path / f"{number}/lora.safetensors").exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"settings": {"train.epoch": 1}}, "train.epoch is no setting"),
        ({"settings": {"train.epochs": "two"}}, "train.epochs is 'two'; expected int"),
        ({"settings": {"train.lr": -1}}, "train.lr"),
        ({"init": "protal"}, "expected portal, random, smolvlm-256m"),
        ({"seed": -1}, "seed"),
    ],
)
def test_a_wrong_setting_is_named(world, options, cause):
    with pytest.raises(BridgeError, match=cause):
        Captioner.fit(world.folder / "captions.csv", **options)


def test_saving_keeps_a_bundles_bytes_replaces_a_captioner_and_nothing_else(bundles, answerer, tmp_path):
    captioner = Captioner.load(bundles / "captioner")
    Captioner.load(answerer).save(tmp_path / "model")
    captioner.save(tmp_path / "model")
    assert files(tmp_path / "model") == files(bundles / "captioner")
    before = files(bundles / "classifier")
    with pytest.raises(BridgeError, match="holds other files"):
        captioner.save(bundles / "classifier")
    assert files(bundles / "classifier") == before


def test_a_packed_bundle_stays_packed_and_says_what_re_ranking_needs(world, bundles, tmp_path):
    pack_bundle(bundles / "captioner", tmp_path / "packed")
    Captioner.load(tmp_path / "packed").save(tmp_path / "saved")
    with pytest.raises(BridgeError, match="--text-tower"):
        Captioner.load(tmp_path / "saved").caption(list(world.paths.values())[:1], rerank=True)


def test_times_are_said_in_round_words():
    said = list(map(in_words, (20, 70, 1290, 9000, 90_000)))
    assert said == ["under a minute", "about 1 minute", "about 22 minutes", "about 2.5 hours", "about 25 hours"]
