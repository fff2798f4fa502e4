import csv
import io
import json

import pytest

from bridgelib.cli import main
from bridgelib.core.output import csv_lines, json_line
from tests.tiny import picture

STEERING = "a\x1b[2J\x9b\u202eb"


def table(text):
    assert text.startswith("\ufeff")
    return list(csv.DictReader(io.StringIO(text[1:])))


@pytest.mark.parametrize("formula", ["=1+1", "+1", "-1", "@A1", " =1", "\n=1", "＝1"])
def test_a_spreadsheet_gets_text_and_numbers_but_no_formula(formula):
    row = {"a": formula, "b": -0.5, "c": 'قطة, "x"\ny', "d": None}
    assert table("\n".join(csv_lines([row]))) == [row | {"a": f"'{formula}", "b": "-0.5", "d": ""}]


def test_json_keeps_the_text_and_holds_no_control_character():
    assert json.loads(line := json_line({"a": STEERING})) == {"a": STEERING}
    assert line.isprintable()


def test_commands_print_csv_and_cannot_steer_a_terminal(bundles, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    picture(100, "red").save("=a.png")
    picture(100, "blue").save(f"{STEERING}.png")
    (tmp_path / f"{STEERING}.jpg").touch()
    (tmp_path / "asked.csv").write_text("image,question\n=a.png,@why\n")

    def printed(*command):
        main(command)
        output, errors = capsys.readouterr()
        assert not set("\x1b\x9b\u202e") & set(output + errors)
        return output

    classify, captioner = ("classify", "--model", f"{bundles}/classifier"), ("--model", f"{bundles}/captioner", "--csv")
    assert r"a\x1b[2J\x9b\u202eb.png  blue" in printed(*classify, ".")
    first, _ = table(printed(*classify, "--csv", "--top-k", "2", "."))
    assert list(first) == ["image", "label", "score", "novelty", "unlike_any_shot", "label_2", "score_2"]
    assert (first["image"], first["label"]) == ("'=a.png", "red")
    assert "blue" in table(printed("caption", *captioner, "."))[1]["caption"]
    assert table(printed("ask", *captioner, "asked.csv"))[0]["question"] == "'@why"


def test_inspect_prints_the_same_rows_as_csv_and_as_json(world, capsys):
    for form in ("--json", "--csv"):
        assert main(["inspect", "--captions", str(world.folder / "captions.csv"), form]) == 0
    lines, mark, rest = capsys.readouterr().out.partition("\ufeff")
    assert len(rows := table(mark + rest)) == 96
    assert rows == list(map(json.loads, lines.splitlines()))
