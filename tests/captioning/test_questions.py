import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from bridgelib import BridgeError, Captioner
from bridgelib.captioning.accuracy import accuracy, by_question
from bridgelib.captioning.answering import answer_batch, question_batches
from bridgelib.captioning.baselines import blind_answers
from bridgelib.captioning.dataset import CaptionSet
from bridgelib.captioning.evaluation import evaluate_captioner
from bridgelib.captioning.files import needs_question
from bridgelib.captioning.recipe import around_epochs, recipe_for
from bridgelib.captioning.settings import AUTO_KEYS, DecodeSettings, TrainSettings
from bridgelib.captioning.turns import Prompter, Question, measure
from bridgelib.cli import main
from bridgelib.data.corpus import Corpus, TextRow
from bridgelib.inference.bundle import CAPTIONER
from bridgelib.inference.card import card_text
from tests.tiny import COLOUR_QUESTION, picture

TURNS = [("What is it?", "a red picture"), ("Are you sure?", "it is red"), ("And now?", "no")]
CONVERSATION = [TextRow("image", *turn, tuple(TURNS[:place])) for place, turn in enumerate(TURNS)]


@pytest.mark.parametrize(
    ("answer", "references", "score"),
    [
        ("The Dog.", ["dog"], 100),
        ("Two", ["2"], 100),
        ("1,000", ["1000"], 100),
        ("2.5", ["25"], 0),
        ("t-shirt", ["T shirt"], 100),
        ("dont know", ["don't know"], 100),
        ("table, chair", ["chair, table"], 100),
        ("chair", ["chair, table"], 0),
        ("A", ["B"], 0),
        ("", ["a"], 0),
        ("猫。", ["猫"], 100),
        ("yes", ["yes", "no"], 50),
        *(("yes", ["yes"] * count + ["no"] * (10 - count), score) for count, score in enumerate((0, 30, 60, 90, 100))),
    ],
)
def test_accuracy_is_the_vqa_challenges(answer, references, score):
    assert accuracy(answer, references) == pytest.approx(score)


def test_few_questions_are_listed_whole_and_many_by_their_opening_words():
    def names(questions):
        return [group["question"] for group in by_question(questions, {"accuracy": np.zeros(len(questions))})]

    assert names(["Is it red?", "How many?", "How many?"]) == ["How many?", "Is it red?"]
    assert names([f"How many of {number}?" for number in range(30)] + ["Is it red?"]) == ["how many …", "is it …"]


def test_the_blind_baseline_follows_the_questions_words():
    train = [
        TextRow("", f"what colour is the {thing}?", answer)
        for thing, answer in [("sky", "blue"), ("grass", "green")] * 5
    ]
    assert blind_answers(train, ["which colour has grass?", "the sky?"]) == ["green", "blue"]
    assert blind_answers([TextRow("", "Ill?", answer) for answer in ("yes", "no", "no")], ["Ill?"]) == ["no"]
    assert blind_answers([], ["Ill?"]) == [""]


def test_the_recipe_follows_the_texts_and_the_start():
    caption, question = TextRow("", "", "A dog."), TextRow("", "How many?", "2")
    request = TextRow("", "Describe it.", "A dog runs along the beach.")
    few = recipe_for([request], pretrained=False)
    many = recipe_for([TextRow(str(image), "", f"A dog {image}.") for image in range(3000)], pretrained=False)
    alike = recipe_for([TextRow(str(image), "", f"A dog {image % 298}.") for image in range(3000)], pretrained=False)
    assert (alike["train.epochs"], alike.get("connector.keep", 1)) == (many["train.epochs"], 1)
    assert recipe_for([caption, caption, question], pretrained=False) == few
    assert many["connector.keep"] < few.get("connector.keep", 1)
    assert many["train.epochs"] < few.get("train.epochs", TrainSettings.epochs)
    assert many.keys() <= set(AUTO_KEYS)
    for recipe in (
        recipe_for([question], pretrained=False),
        recipe_for([caption], pretrained=True),
        recipe_for([caption], pretrained=False, has_lora=True),
    ):
        assert recipe["lora.epochs"] > recipe["train.epochs"] == 0
        assert recipe.keys() <= set(AUTO_KEYS) - {"connector.keep"}
        assert (
            around_epochs(recipe, "auto", "auto", fresh=True) == around_epochs(recipe, 0, "auto", fresh=True) == recipe
        )
        assert "train.epochs" not in around_epochs(recipe, "auto", 0, fresh=True)
    with pytest.raises(BridgeError, match="both 0"):
        around_epochs({}, 0, "auto", fresh=True)


@pytest.mark.parametrize("name", ["llama", "jais3", "lfm2"])
@torch.no_grad()
def test_a_conversation_has_the_loss_of_the_models_own_template(world, name):
    model, image = world.model(name, chat=True), world.store[min(world.paths)]
    (example,) = model.prompter.examples(CONVERSATION)
    words, template = model.lm.tokenizer, model.prompter.template

    def rendered(turns):
        said = [
            {"role": role, "content": text, "reasoning_content": ""}
            for turn in turns
            for role, text in zip(("user", "assistant"), turn, strict=True)
        ]
        ids = words.apply_chat_template(said)["input_ids"]
        return ids[len(template.opening) : len(ids) - ids[::-1].index(template.end)]

    ids = torch.tensor(rendered(TURNS))
    labels = torch.full_like(ids, -100)
    for count, (_, answer) in enumerate(TURNS, 1):
        end = len(rendered(TURNS[:count]))
        span = slice(end - len(words(answer).input_ids) - 1, end)
        labels[span] = ids[span]
    prefix = torch.cat([model.lm.embed(torch.tensor(template.opening)), *model.paired.tokens([image])])
    embeds, labels = torch.cat([prefix, model.lm.embed(ids)]), torch.cat([torch.full((len(prefix),), -100), labels])
    expected = model.lm.model(inputs_embeds=embeds[None], labels=labels[None]).loss
    assert model.losses([image], [example.turns]).mean().item() == pytest.approx(expected.item(), rel=1e-5)
    assert measure(0, example.turns)[1] == len(ids) - 1


def test_a_long_conversation_stays_in_one_row(world):
    turns = [(f"Question {number}?", "x" * 200) for number in range(6)]
    rows = [TextRow("image", *turn, tuple(turns[:place])) for place, turn in enumerate(turns)]
    assert len(world.model().prompter.examples(rows)) == 1


def test_a_corpus_keeps_its_histories(world, tmp_path):
    replace(world.corpus, texts=CONVERSATION).save(tmp_path)
    assert Corpus.load(tmp_path).texts == CONVERSATION


@pytest.mark.parametrize("beams", [1, 3])
@pytest.mark.parametrize("name", ["llama", "lfm2"])
def test_questions_that_share_an_image_get_the_answers_that_they_get_alone(world, name, beams):
    model, settings = world.model(name), DecodeSettings(beams, max_tokens=5)
    images = [world.store[image] for image in list(world.paths)[:4]]
    questions = [Question(), Question("What is it?"), Question("What is red?"), Question("And?", tuple(TURNS[:1]))]
    asked = [(image, question) for place, question in enumerate(questions) for image in images[place:]] * 2
    alone = [answer_batch(model, [pair], settings, low=False)[0] for pair in asked]
    assert answer_batch(model, asked, settings, low=False) == alone
    assert len(set(alone)) > 4


def test_batches_are_bounded_in_images_and_in_questions():
    asked = [("a", range(1)), ("b", range(1)), ("c", range(6)), ("d", range(11))]
    assert ["".join(image for image, _ in batch) for batch in question_batches(asked, 2)] == [
        "ab", "cccccc", "dddddddd", "ddd"
    ]  # fmt: skip


def test_questions_get_accuracy_and_a_mixed_table_gets_both(world, answerer):
    model, questions = Captioner.load(answerer, precision="fp32").model, world.questions()
    results = evaluate_captioner(model, questions, world.store, DecodeSettings(1), "full")
    metrics, groups = results["answers"]["metrics"], results["answers"]["groups"]
    assert metrics["accuracy"] == 100
    assert max(metrics["accuracy_wrong_image"], metrics["blind_accuracy"]) < 90
    assert {group["question"]: group["blind_accuracy"] == 100 for group in groups} == {
        COLOUR_QUESTION: False,
        "Is it?": True,
    }
    assert "cider" not in results["systems"]["full"]["metrics"]

    mixed = replace(questions, texts=questions.texts + world.corpus.texts)
    both = evaluate_captioner(model, mixed, world.store, DecodeSettings(1), "full")
    assert both["answers"]["metrics"] == metrics
    assert {item["question"] for item in both["items"]} == {""}
    assert CaptionSet(model, world.store, mixed.texts).has_captions


def test_asking_in_python(answerer):
    captioner, (red, blue) = Captioner.load(answerer, precision="fp32"), (picture(70, "red"), picture(71, "blue"))
    assert captioner.ask(blue, COLOUR_QUESTION) == "blue"
    assert captioner.caption([red, blue, red], prompt=[COLOUR_QUESTION, COLOUR_QUESTION, "Is it?"]) == [
        "red",
        "blue",
        "yes",
    ]
    assert captioner.ask(red, "Is it?", max_tokens=1) in ("", "y")
    for fault, cause in (
        (lambda: captioner.caption(red), "trained only on questions"),
        (lambda: captioner.caption([red], prompt=["a", "b"]), "2 entries, for 1 images"),
        (lambda: captioner.ask(red, "Is it?", history=("no", "hi")), "pairs of strings"),
    ):
        with pytest.raises(BridgeError, match=cause):
            fault()


def test_history_reaches_the_model(answerer, monkeypatch):
    captioner, seen = Captioner.load(answerer), []
    tokens = Prompter.tokens
    monkeypatch.setattr(Prompter, "tokens", lambda self, question: seen.append(question) or tokens(self, question))
    captioner.ask(picture(0), "Sure?", history=[["What?", "A car."]])
    assert Question("Sure?", (("What?", "A car."),)) in seen


def test_the_ask_command_answers_in_order_and_names_bad_rows(answerer, tmp_path, capsys):
    for colour in ("red", "blue"):
        picture(70, colour).save(tmp_path / f"{colour}.png")
    rows = [("red.png", COLOUR_QUESTION), ("blue.png", COLOUR_QUESTION), ("gone.png", "Is it?"), ("red.png", "Is it?")]
    (tmp_path / "t.csv").write_text("Image;Question\n" + "".join(f"{a};{b}\n" for a, b in [*rows, ("red.png", "")]))
    assert main(["ask", "--model", str(answerer), "--json", str(tmp_path / "t.csv")]) == 1
    out, err = capsys.readouterr()
    assert list(map(json.loads, out.splitlines())) == [
        {"image": image, "question": question, "answer": answer}
        for (image, question), answer in zip([*rows[:2], rows[3]], ("red", "blue", "yes"), strict=True)
    ]
    assert 'row 4: "gone.png" is not in' in err
    assert 'row 6: "red.png" has no question' in err


def test_the_card_of_a_model_of_questions_shows_a_command_that_works(world, answerer, bundles):
    assert not needs_question(bundles / "captioner")
    card = card_text(CAPTIONER, {}, world.corpus, {}, {}, needs_question=needs_question(answerer))
    assert 'bridgelib caption --prompt "YOUR QUESTION" --model' in card
