import json

import pytest

from bridgelib.core.errors import BridgeError
from bridgelib.data.record import Reading
from bridgelib.data.settings import DataSettings
from bridgelib.data.sources import read_questions
from tests.data.files import images, read, write

TURNS = [("What is it?", "A car."), ("Are you sure?", "Yes.")]


def conversation(image, *texts):
    turns = [{"from": ("human", "gpt")[place % 2], "value": text} for place, text in enumerate(texts)]
    return json.dumps({"image": image, "conversations": turns}) + "\n"


def asked(folder, name, text):
    write(folder, images("pics", count=4) | {name: text})
    source = read_questions(folder / name, None, Reading("questions", DataSettings(), folder / "unpacked"))
    return [(record.image, record.question, record.history) for record in source.records]


def test_each_answer_of_a_conversation_has_the_turns_before_it(tmp_path):
    text = "".join(conversation(f"{number}.png", "<image>\nWhat is it?", "A car.", *TURNS[1]) for number in range(4))
    corpus = read("captions", write(tmp_path, images("pics", count=4) | {"t.jsonl": text}), "t.jsonl").corpus
    assert {row[1:] for row in corpus.texts} == {(*TURNS[0], ()), (*TURNS[1], (TURNS[0],))}


@pytest.mark.parametrize("last", [TURNS[1], TURNS[1][:1]], ids=["answered", "open"])
def test_a_conversations_last_question_is_the_one_that_is_asked(tmp_path, last):
    assert asked(tmp_path, "t.jsonl", conversation("0.png", *TURNS[0], *last)) == [("0.png", TURNS[1][0], (TURNS[0],))]


def test_a_table_to_be_answered_needs_questions_and_no_answers(tmp_path):
    assert asked(tmp_path, "t.csv", 'My questions\n\nimage,prompt\n0.png,"Red, or blue?"\n') == [
        ("0.png", "Red, or blue?", ())
    ]
    with pytest.raises(BridgeError, match="no column for the question"):
        asked(tmp_path, "u.csv", "image,answer\n0.png,red\n")
