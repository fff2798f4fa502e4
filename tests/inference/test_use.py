import json
from itertools import count, islice

import pytest
from PIL import Image

from bridgelib import BridgeError, Captioner, Classifier
from bridgelib.cli import main
from tests.tiny import COLOURS, picture


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "my photos").mkdir()
    for colour in COLOURS:
        picture(100, colour).save(tmp_path / "my photos" / f"{colour}.png")
    (tmp_path / "my photos" / "notes.txt").touch()
    return tmp_path / "my photos"


def test_a_captioner_takes_paths_folders_and_pictures(bundles, photos):
    captioner = Captioner.load(str(bundles / "captioner"))
    captions = captioner.caption([str(photos / "red.png"), picture(101, "blue"), photos])
    assert [colour in caption for colour, caption in zip(["red", "blue", *sorted(COLOURS)], captions, strict=True)] == [
        True
    ] * 6
    assert captioner.caption(photos / "red.png") == captions[:1]
    assert captioner.caption([]) == []


def test_many_images_get_the_captions_that_each_gets_alone(bundles):
    captioner = Captioner.load(bundles / "captioner")
    pictures = [picture(seed, sorted(COLOURS)[seed * seed % 7 % 4]) for seed in range(19)]
    assert captioner.caption(pictures) == [captioner.caption(one)[0] for one in pictures]


def test_callers_choose_the_prompt_the_token_mode_and_the_beams(bundles, monkeypatch):
    captioner, calls = Captioner.load(bundles / "captioner"), []
    monkeypatch.setattr(
        "bridgelib.inference.captioner.answer_batch",
        lambda model, batch, decode, low: calls.append(([one.text for _, one in batch], decode.beams, low)) or [""],
    )
    captioner.caption(picture(0))
    captioner.caption(picture(0), prompt="Why?", low=True, beams=1)
    assert calls == [([""], 3, False), (["Why?"], 1, True)]


def test_an_endless_stream_is_answered_as_it_comes(bundles):
    for model in (Captioner.load(bundles / "captioner"), Classifier.load(bundles / "classifier")):
        assert len(list(islice(model.stream(map(picture, count())), 3))) == 3


def test_a_classifier_ranks_its_own_classes_and_new_ones(bundles, photos):
    classifier = Classifier.load(bundles / "classifier")
    assert [prediction.label for prediction in classifier.classify(photos)] == sorted(COLOURS)
    (prediction,) = classifier.classify([picture(0)], classes=["قطة", "red", "blue"], top_k=9)
    labels, scores = zip(*prediction.top, strict=True)
    assert sorted(labels) == ["blue", "red", "قطة"]
    assert scores == tuple(sorted(scores, reverse=True))
    assert sum(scores) == pytest.approx(1)
    with pytest.raises(BridgeError, match="list of names"):
        classifier.classify([picture(0)], classes="cat,dog")


def test_a_stranger_is_flagged(bundles, photos, tmp_path, capsys):
    Image.new("RGB", (24, 16), "black").save(tmp_path / "black.png")
    *known, stranger = Classifier.load(bundles / "classifier").classify([photos, tmp_path / "black.png"])
    assert stranger.unlike_any_shot
    assert stranger.novelty > max(prediction.novelty for prediction in known)
    assert main(["classify", "--model", str(bundles / "classifier"), str(tmp_path / "black.png")]) == 0
    assert capsys.readouterr().out.endswith("(unlike any shot)\n")


def test_commands_print_json_lines_and_go_on_past_a_bad_image(bundles, photos, capsys):
    (photos / "cut.png").write_bytes((photos / "red.png").read_bytes()[:99])
    for command, bundle, keys in (
        ("caption", "captioner", ["caption"]),
        ("classify", "classifier", ["label", "score", "novelty", "unlike_any_shot"]),
    ):
        assert main([command, "--model", str(bundles / bundle), "--json", str(photos)]) == 1
        output, errors = capsys.readouterr()
        lines = [json.loads(line) for line in output.splitlines()]
        assert [list(line) for line in lines] == [["image", *keys]] * 4
        assert all(
            colour in line["image"] and colour in line[keys[0]]
            for colour, line in zip(sorted(COLOURS), lines, strict=True)
        )
        assert "cut.png cannot be read" in errors


def test_a_command_prints_a_table(bundles, photos, capsys):
    assert (
        main(
            [
                "classify",
                "--model",
                str(bundles / "classifier"),
                "--classes",
                "red, blue",
                "--top-k",
                "2",
                str(photos / "red.png"),
            ]
        )
        == 0
    )
    assert capsys.readouterr().out.removeprefix(str(photos / "red.png")).split()[::2] == ["red", "blue"]


@pytest.mark.parametrize(
    ("bundle", "image", "message"),
    [
        ("captioner", "none.png", "no such file"),
        ("classifier", "red.png", "not a bridgelib captioner"),
        (".", "red.png", "no bundle.json"),
    ],
)
def test_a_command_explains_a_mistake(bundles, photos, capsys, bundle, image, message):
    assert main(["caption", "--model", str(bundles / bundle), str(photos / image)]) == 1
    assert message in capsys.readouterr().err
