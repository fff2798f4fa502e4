"""Score a trained captioner: does it use its image, and how good are its captions?"""

from collections import ChainMap, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from bridgelib.backbones.language.budget import images_at_once
from bridgelib.captioning.dataset import CaptionSet
from bridgelib.captioning.model import CaptionModel
from bridgelib.captioning.scores import CaptionScores
from bridgelib.captioning.settings import DecodeSettings
from bridgelib.core.batches import in_batches
from bridgelib.core.intervals import over_items
from bridgelib.core.memory import if_out_of_memory
from bridgelib.core.progress import progress
from bridgelib.data.corpus import Corpus, TextRow
from bridgelib.data.demo.scenes import figures_named
from bridgelib.data.features.store import FeatureStore

Item = tuple[str, str]  # an image and a question
_IMAGES_AT_ONCE, _IMAGES_WITH_WORDS = 1024, 2


def evaluate_captioner(
    model: CaptionModel,
    corpus: Corpus,
    store: FeatureStore,
    decode: DecodeSettings,
    main_mode: str,
    max_tokens: int | None = None,
) -> dict[str, Any]:
    """Losses are on val; captions on test, else on val. Both token modes are scored."""
    references = _by_item(corpus.texts_of(corpus.scored_split))
    items, expected = list(references), list(references.values())
    val = CaptionSet(model, store, corpus.texts_of("val"), max_tokens)
    said = {mode: _answers(model, store, items, decode, mode) for mode in ("full", "low")}
    said["nearest_photo"] = nearest_answers(store, _by_item(corpus.texts_of("train")), items)
    scores = {name: CaptionScores.of(answers, expected) for name, answers in said.items()}

    systems = {}
    for name, own in scores.items():
        metrics, intervals = own.summary(), over_items(len(items), own.summary)
        if name != "nearest_photo":
            losses, loss_intervals = _losses(val, low=name == "low")
            metrics, intervals = losses | metrics, loss_intervals | intervals
        if corpus.notes["demo"]:
            right = [
                figures_named(answer) == figures_named(texts[0])
                for answer, texts in zip(said[name], expected, strict=True)
            ]
            metrics["right_figures"] = 100 * float(np.mean(right))
        systems[name] = {"metrics": metrics, "intervals": intervals}
    return {
        "split": corpus.scored_split,
        "mode": main_mode,
        "systems": systems,
        "items": [
            {"image": image, "question": question, "answer": answer, "references": texts, "cider": cider}
            for (image, question), answer, texts, cider in zip(
                items, said[main_mode], expected, scores[main_mode].cider.tolist(), strict=True
            )
        ],
        "token_words": {
            image: nearest_words(model, store, image, low=main_mode == "low") for image, _ in items[:_IMAGES_WITH_WORDS]
        },
    }


def _by_item(rows: Sequence[TextRow]) -> dict[Item, list[str]]:
    texts = defaultdict(list)
    for row in rows:
        texts[row.hash, row.question].append(row.text)
    return texts


def _answers(
    model: CaptionModel, store: FeatureStore, items: list[Item], decode: DecodeSettings, mode: str
) -> list[str]:
    """Whole batches are shared out, so an image has the same company however many ranks there are."""
    ranks, size = model.lm.runtime.ranks, decode.batch_size or images_at_once(model.lm)
    answers: dict[Item, str] = {}
    batches = ranks.share(list(in_batches(items, size)))
    with (
        if_out_of_memory(f"Lower decode.batch_size, which is {size}."),
        progress(f"Captioning with {mode} tokens", "image", total=sum(map(len, batches))) as bar,
    ):
        for batch in batches:
            images, questions = zip(*batch, strict=True)
            found = model.answer([store[image] for image in images], questions, decode, low=mode == "low")
            answers.update(zip(batch, found, strict=True))
            bar.update(len(batch))
    everyones = ChainMap(*ranks.all_gather(answers))
    return [everyones[item] for item in items]


def _losses(val: CaptionSet, *, low: bool) -> tuple[dict[str, float], dict[str, list[float]]]:
    images = sorted({example.image for example in val.examples})
    another = dict(zip(images, images[1:] + images[:1], strict=True))
    right, wrong = (
        val.summed_losses(low=low, shown=shown)
        for shown in (None, [another[example.image] for example in val.examples])
    )
    tokens = np.array([example.answer_tokens for example in val.examples])

    def per_token(sample: np.ndarray) -> dict[str, float]:
        nats = {"val_loss": right, "val_loss_wrong_image": wrong, "wrong_image_cost": wrong - right}
        return {name: float(own[sample].sum() / tokens[sample].sum()) for name, own in nats.items()}

    return per_token(np.arange(len(val))), over_items(len(val), per_token)


def nearest_answers(store: FeatureStore, train: dict[Item, list[str]], items: Sequence[Item]) -> list[str]:
    """For each item, the first answer of the most similar training image: to the same question, if it has that."""
    first = {image: texts[0] for (image, _), texts in reversed(train.items())}
    images, queries = sorted(first), torch.from_numpy(store.pooled([image for image, _ in items]))
    best, nearest = torch.full((len(items),), -torch.inf), torch.zeros(len(items), dtype=torch.long)
    for start in range(0, len(images), _IMAGES_AT_ONCE):
        keys = functional.normalize(torch.from_numpy(store.pooled(images[start : start + _IMAGES_AT_ONCE])))
        similarity, index = (queries @ keys.T).max(1)
        best, nearest = best.maximum(similarity), torch.where(similarity > best, start + index, nearest)
    return [
        train.get((images[index], question), [first[images[index]]])[0]
        for index, (_, question) in zip(nearest.tolist(), items, strict=True)
    ]


@torch.no_grad()
def nearest_words(model: CaptionModel, store: FeatureStore, image: str, *, low: bool) -> list[list[str]]:
    """The vocabulary's nearest entry to each of an image's soft tokens, on the tokens' grid."""
    tokens = model.paired.tokens([store[image]], low=low)[0]
    ids = torch.cat([functional.normalize(rows) @ tokens.T for rows in model.lm.embedding_rows()]).argmax(0)
    grid = ids.view(model.connector.token_grid(store.grid(image), low=low)).tolist()
    return [[model.lm.tokenizer.decode([word]).strip() for word in row] for row in grid]
