import json
import subprocess
import sys

import pytest

from bridgelib.cli import main
from tests.data.files import images, lines, write


@pytest.fixture
def inspect(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, images("pets/train/cat", "pets/train/dog", "pets/test"))
    rows = [f"train/{pet}/{n}.png,Which?,A \x1b[2J{pet}" for pet in ("cat", "dog") for n in range(3)]
    write(tmp_path, {"pets/.keep": "", "t.csv": lines(["Bild,question,Satz", *rows])})

    def inspect(*arguments, code=0):
        assert main(["inspect", *arguments]) == code
        return capsys.readouterr()[bool(code)]

    return inspect


def test_json_has_a_line_a_row_and_a_null_label_for_an_unlabelled_image(inspect):
    rows = list(map(json.loads, inspect("--classes", "pets", "--json").splitlines()))
    assert [(row["image"], row["label"]) for row in rows] == [
        *((name, name.split("/")[2]) for name in images("pets/train/cat", "pets/train/dog")),
        *((name, None) for name in images("pets/test")),
    ]
    assert {row["split"] for row in rows if row["label"]} == {"train", "test"}
    row = json.loads(
        inspect("data.seed=1", "--captions", "t.csv", "--json", "data.columns.caption=Satz").splitlines()[0]
    )
    assert row | {"split": 0} == {
        "image": "pets/train/cat/0.png",
        "split": 0,
        "question": "Which?",
        "text": "A \x1b[2Jcat",
    }


def test_the_summary_says_what_was_found(inspect):
    text = inspect("--captions", "t.csv", "data.columns.caption=Satz")
    for part in ('t.csv: a table; image from "Bild", caption from "Satz"', "val: 2 images", r"A \x1b[2J", "MB for"):
        assert part in text
    text = inspect("--classes", "pets")
    for part in ("a folder a class", "cat: ", '3 images, such as "test/0.png", have no label', "No file is a copy"):
        assert part in text


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("data.seed=0", "Set data.columns.caption"),
        ("data.limt=2", "is no setting"),
        ("data.limit=two", "a whole number"),
    ],
)
def test_a_refusal_exits_with_1(inspect, setting, cause):
    assert cause in inspect("--captions", "t.csv", setting, code=1)


def test_it_needs_no_model_and_none_of_the_pipelines_packages(inspect):
    script = "import sys, bridgelib.cli; bridgelib.cli.main(['inspect', '--classes', 'pets']); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "bridgelib.data.copies" in loaded
    assert not loaded & {"torch", "transformers", "dvc", "hydra", "omegaconf", "scipy", "pyarrow"}
