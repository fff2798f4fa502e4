"""Score a trained captioner: does it use its image, and how good are its captions and answers?"""

from collections import ChainMap, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from bridgelib.captioning.accuracy import accuracy, by_question, with_intervals
from bridgelib.captioning.answering import answer_batch, batch_size, question_batches
from bridgelib.captioning.baselines import blind_answers, nearest_answers
from bridgelib.captioning.blind import cross_validated_blind_answers
from bridgelib.captioning.dataset import CaptionSet, sample_of
from bridgelib.captioning.model import CaptionModel
from bridgelib.captioning.questions import has_captions, is_short_answer, short_answer_share
from bridgelib.captioning.scores import CaptionScores
from bridgelib.captioning.settings import DecodeSettings
from bridgelib.captioning.turns import Question
from bridgelib.core.intervals import over_items
from bridgelib.core.progress import progress
from bridgelib.core.workers import even_size, side_by_side
from bridgelib.data.corpus import Corpus, TextRow
from bridgelib.data.demo.scenes import figures_named
from bridgelib.data.features.store import FeatureStore

type Item = tuple[str, Question]  # an image and what is asked about it
type Answers = Mapping[Item, str]
type References = Mapping[Item, list[str]]
_IMAGES_WITH_WORDS, _IMAGES_IN_OTHER_MODE = 2, 128


def evaluate_captioner(
    model: CaptionModel,
    corpus: Corpus,
    store: FeatureStore,
    decode: DecodeSettings,
    main_mode: str,
    max_tokens: int | None = None,
    untuned: Callable[[], CaptionModel] | None = None,
) -> dict[str, Any]:
    """Losses are on val, and the rest on test, else on val. The `untuned` start is scored too.

    The token mode that is not in use is scored on a sample.

    A corpus of test rows alone gets its losses on those, in the main mode, and has no nearest training photo.
    """
    scored, train = corpus.texts_of(corpus.scored_split), corpus.texts_of("train")
    rows = _by_item(scored)
    references = {item: [row.text for row in own] for item, own in rows.items()}
    captions = {item: references[item] for item in rows if short_answer_share(rows[item]) < 0.5}
    questions = {item: references[item] for item in rows if item[1].text}

    val, other_mode = corpus.texts_of("val") or scored, "full" if main_mode == "low" else "low"
    # For each token mode, the rows of its losses and of its answers.
    modes = {main_mode: (val, scored)}
    if model.connector.has_low_mode and train:
        modes[other_mode] = sample_of(val, _IMAGES_IN_OTHER_MODE), sample_of(scored, _IMAGES_IN_OTHER_MODE)
    systems, said = {}, {}
    for mode, (measured, asked) in modes.items():
        systems[mode] = _losses(CaptionSet(model, store, measured, max_tokens), low=mode == "low")
        said[mode] = _answers(model, store, _by_item(asked), decode, mode)
    if untuned:
        said["untuned"] = _answers(untuned(), store, references, decode, main_mode)
    results: dict[str, Any] = {
        "split": corpus.scored_split,
        "mode": main_mode,
        "systems": systems,
        "items": [],
        "answers": None,
    }

    if captions and has_captions(scored):
        nearest = {"nearest_photo": _nearest(store, train, captions)} if train else {}
        for name, answers in (said | nearest).items():
            if not (answered := {item: texts for item, texts in captions.items() if item in answers}):
                continue
            scores, each = _caption_scores(answers, answered, captions, demo=corpus.notes["demo"])
            systems[name] = {key: systems.get(name, {}).get(key, {}) | own for key, own in scores.items()}
            systems[name] |= _size(answered, captions)
            if name == main_mode:
                results["items"] = _listed(captions, answers, cider=each)
    if questions:
        misled = _answers(model, store, questions, decode, main_mode, _another(image for image, _ in rows))
        results["answers"] = _answer_scores(said, main_mode, misled, questions, _blind(train, scored, questions))
        results["answers"]["mostly_long"] = short_answer_share([row for row in scored if row.question]) < 0.5
    shown = list(dict.fromkeys(image for image, _ in rows))[:_IMAGES_WITH_WORDS]
    return results | {"token_words": {one: nearest_words(model, store, one, low=main_mode == "low") for one in shown}}


def _by_item(texts: Iterable[TextRow]) -> dict[Item, list[TextRow]]:
    rows: dict[Item, list[TextRow]] = defaultdict(list)
    for row in texts:
        rows[row.hash, Question(row.question, row.history)].append(row)
    return rows


def _nearest(store: FeatureStore, train: Sequence[TextRow], items: Collection[Item]) -> Answers:
    long_ones = [row for row in train if not is_short_answer(row)] or train
    asked = [(image, question.text) for image, question in items]
    return dict(zip(items, nearest_answers(store, long_ones, asked), strict=True))


def _answers(
    model: CaptionModel,
    store: FeatureStore,
    items: Collection[Item],
    decode: DecodeSettings,
    mode: str,
    shown: Mapping[str, str] | None = None,
) -> Answers:
    """Whole batches are shared out, so an image has the same company however many ranks there are."""
    ranks, asked = model.lm.runtime.ranks, defaultdict(list)
    for image, question in items:
        asked[image].append(question)
    answers: dict[Item, str] = {}
    size = even_size(len(asked), batch_size(model, decode), model.lm.runtime.device)
    batches = ranks.share(list(question_batches(asked.items(), size)))
    label = "Answering with the wrong image" if shown else f"Answering with {mode} tokens"

    def answered(batch: list[Item]) -> dict[Item, str]:
        features = {image: store[shown[image] if shown else image] for image in dict(batch)}
        found = answer_batch(model, [(features[image], one) for image, one in batch], decode, low=mode == "low")
        return dict(zip(batch, found, strict=True))

    with progress(label, "answer", total=sum(map(len, batches))) as bar:
        for found in side_by_side(answered, batches, model.lm.runtime.device):
            answers |= found
            bar.update(len(found))
    return ChainMap(*ranks.all_gather(answers))


def _size(answered: Collection[Item], asked: Collection[Item]) -> dict[str, int]:
    """How many images a system was scored on, if not on all."""
    return {"images": len({image for image, _ in answered})} if len(answered) < len(asked) else {}


def _another(images: Iterable[str]) -> dict[str, str]:
    """For each image, a wrong one."""
    order = sorted(set(images))
    return dict(zip(order, order[1:] + order[:1], strict=True))


def _losses(val: CaptionSet, *, low: bool) -> dict[str, Any]:
    another = _another(example.image for example in val.examples)
    right, wrong = (
        val.summed_losses(low=low, shown=shown)
        for shown in (None, [another[example.image] for example in val.examples])
    )
    tokens = np.array([example.answer_tokens for example in val.examples])

    def per_token(sample: np.ndarray) -> dict[str, float]:
        nats = {"val_loss": right, "val_loss_wrong_image": wrong, "wrong_image_cost": wrong - right}
        return {name: float(own[sample].sum() / tokens[sample].sum()) for name, own in nats.items()}

    return {"metrics": per_token(np.arange(len(val))), "intervals": over_items(len(val), per_token)}


def _caption_scores(
    answers: Answers, references: References, everyones: References, *, demo: bool
) -> tuple[dict[str, Any], np.ndarray]:
    """The metrics with their intervals, and each item's CIDEr."""
    scores = CaptionScores.of(
        [answers[item] for item in references], list(references.values()), list(everyones.values())
    )
    metrics = scores.summary()
    if demo:
        right = [figures_named(answers[item]) == figures_named(texts[0]) for item, texts in references.items()]
        metrics["right_figures"] = 100 * float(np.mean(right))
    return {"metrics": metrics, "intervals": over_items(len(references), scores.summary)}, scores.cider


def _blind(train: Sequence[TextRow], scored: Sequence[TextRow], items: Collection[Item]) -> Answers:
    if train:
        answers = blind_answers([row for row in train if row.question], [question.text for _, question in items])
    else:
        answers = cross_validated_blind_answers(scored, [(image, question.text) for image, question in items])
    return dict(zip(items, answers, strict=True))


def _answer_scores(
    said: Mapping[str, Answers], main: str, misled: Answers, references: References, blind: Answers
) -> dict[str, Any]:
    images, questions = [image for image, _ in references], [question.text for _, question in references]

    def scored(answers: Answers) -> np.ndarray:
        return np.array([accuracy(answers[item], texts) for item, texts in references.items() if item in answers])

    scores = {"accuracy": scored(said[main]), "accuracy_wrong_image": scored(misled), "blind_accuracy": scored(blind)}
    gains = {name: scores["accuracy"] - own for name, own in scores.items() if name != "accuracy"}
    others = {
        name: with_intervals({"accuracy": scored(own)}, [image for image, _ in answered]) | _size(answered, references)
        for name, own in said.items()
        if name != main and (answered := [item for item in references if item in own])
    }
    return with_intervals(scores, images) | {
        "gains": with_intervals(gains, images),
        "others": others,
        "groups": by_question(questions, scores),
        "items": _listed(references, said[main], accuracy=scores["accuracy"]),
    }


def _listed(references: References, answers: Answers, **scores: np.ndarray) -> list[dict[str, Any]]:
    return [
        {"image": item[0], "question": item[1].text, "history": item[1].history, "answer": answers[item]}
        | {"references": texts}
        | {name: float(own[place]) for name, own in scores.items()}
        for place, (item, texts) in enumerate(references.items())
    ]


@torch.no_grad()
def nearest_words(model: CaptionModel, store: FeatureStore, image: str, *, low: bool) -> list[list[str]]:
    """The vocabulary's nearest entry to each of an image's soft tokens, on the tokens' grid."""
    tokens = model.paired.on_grid([store[image]], low=low)[0]
    ids = torch.cat([functional.normalize(rows) @ tokens.T for rows in model.lm.embedding_rows()]).argmax(0)
    grid = ids.view(model.connector.token_grid(store.grid(image), low=low)).tolist()
    return [[model.lm.tokenizer.decode([word]).strip() for word in row] for row in grid]
