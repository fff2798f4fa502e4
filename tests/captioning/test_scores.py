import json
from pathlib import Path

import numpy as np
import pytest

from bridgelib.backbones.language.words import words
from bridgelib.captioning.baselines import nearest_answers
from bridgelib.captioning.scores import CaptionScores

ORACLE = json.loads(Path(__file__).with_name("oracle.json").read_text())["cases"]


@pytest.mark.parametrize("case", ORACLE.values(), ids=ORACLE)
def test_scores_match_pycocoevalcap_on_invented_captions(case):
    items = case["items"]
    scores = CaptionScores.of([item["candidate"] for item in items], [item["references"] for item in items])
    assert scores.summary() == pytest.approx(case["summary"], abs=1e-6)
    for name in ("rouge_l", "cider"):
        assert getattr(scores, name) == pytest.approx([item[name] for item in items], abs=1e-6)


def test_scores_match_pycocoevalcap_on_flickr8k(real_data):
    oracle = json.loads((real_data / "flickr8k/dev_metric_oracle.json").read_text())
    items, expected = oracle["items"], oracle["scores"]
    scores = CaptionScores.of([item["candidate"] for item in items], [item["references"] for item in items])
    assert list(scores.summary().values()) == pytest.approx(
        [100 * expected[key] for key in ("Bleu_4", "ROUGE_L", "CIDEr")], abs=1e-6
    )
    np.testing.assert_allclose(scores.cider, [100 * item["CIDEr"] for item in items], atol=1e-2)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The man's T-shirt isn't red, it costs $3.50!", "the man 's t-shirt is n't red it costs $ 3.50"),
        ("طِفْلَة صغيـــرة، تلعب؟", "طفلة صغيرة تلعب"),
        ("一只狗，在跑。", "一 只 狗 在 跑"),
        ("หมาวิ่ง", "ห ม า วิ่ ง"),
        ("कुत्ता दौड़ता है।", "कुत्ता दौड़ता है"),
        ("Ein HÜNDCHEN, Собака", "ein hündchen собака"),
    ],
)
def test_words_in_any_script(text, expected):
    assert words(text) == expected.split()


@pytest.mark.parametrize(
    "texts", [["كلب أسود يجري في الثلج", "طفلة صغيرة تتسلق الدرج"], ["黑狗在雪地里跑", "小女孩爬楼梯"]]
)
def test_right_captions_score_in_full_and_wrong_ones_nothing(texts):
    references = [[text] for text in texts]
    assert CaptionScores.of(texts, references).summary() == pytest.approx({"bleu4": 100, "rouge_l": 100, "cider": 1000})
    assert max(CaptionScores.of([texts[1], ""], references).summary().values()) < 1e-6


def test_the_nearest_photo_lends_its_answer_to_the_same_question(world):
    train = world.corpus.texts_of("train")[::2]
    train += [row._replace(question="Colour?", text=row.text.split()[1]) for row in train]
    rows = world.corpus.texts_of("val")[::2]
    assert nearest_answers(world.store, train, [(row.hash, "Colour?") for row in rows]) == [
        row.text.split()[1] for row in rows
    ]
