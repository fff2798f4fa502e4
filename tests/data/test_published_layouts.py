"""Invented sets in the shapes that people publish, each with its right rows in expected.json."""

import json
import os
from pathlib import Path

import pytest

from bridgelib.core.errors import BridgeError
from bridgelib.core.formats import file_digest
from bridgelib.data.prepare import prepare_path
from bridgelib.data.settings import Columns, DataSettings

CASES = sorted(Path(os.environ.get("BRIDGELIB_TEST_DATA", "absent")).glob("layouts/*/*/expected.json"))
# These are faulty, and the message must name the cause. Every other case is read.
REFUSED = {
    "coco-repeated-image-ids": "image_id 0 is repeated",
    "gif-listed-as-jpg": '"pics/2.jpg" is not in pics/',
    "multi-label-cells": r'several labels, "Rust\|Mildew"',
    "same-names-one-image-missing": '"5.jpg" is not in val/',
    "split-folders-without-labels": "have no labels",
    "two-classes-one-name": 'k01 and k02 both have the name "bat"',
}


@pytest.mark.parametrize("case", CASES, ids=lambda path: path.parent.name)
def test_it_is_read_right_or_refused_with_its_cause(case, monkeypatch, tmp_path):
    expected = json.loads(case.read_text())
    monkeypatch.chdir(case.parent)
    values = expected.get("settings", {})
    settings = DataSettings(**values | {"columns": Columns(**values.get("columns", {}))})
    arguments = (expected["half"], Path(expected["source"]), settings, tmp_path)
    if case.parent.name in REFUSED:
        with pytest.raises(BridgeError, match=REFUSED[case.parent.name]):
            prepare_path(*arguments)
        return

    def content(name):
        return expected.get("sha256", {}).get(name) or file_digest(name)

    corpus = prepare_path(*arguments).corpus
    rows = [row[:3] if expected["half"] == "captions" else (row.hash, row.text) for row in corpus.texts]
    assert sorted(rows) == sorted((content(name), *rest) for name, *rest in expected["rows"])
    splits = {image.hash: image.split for image in corpus.images}
    for name, split in expected.get("splits", {}).items():
        assert splits[content(name)] in (("val", "test") if split == "held_out" else (split,))
