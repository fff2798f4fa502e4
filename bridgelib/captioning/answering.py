"""Answer many questions, a batch at a time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from bridgelib.backbones.encoder.spec import Encoded
from bridgelib.backbones.language.budget import images_at_once
from bridgelib.captioning import reranking
from bridgelib.captioning.decoding import candidates
from bridgelib.captioning.model import CaptionModel
from bridgelib.captioning.settings import DecodeSettings
from bridgelib.captioning.turns import Question
from bridgelib.core.memory import if_out_of_memory

_QUESTIONS_AN_IMAGE = 4  # A batch has room for this many, on average.


def batch_size(model: CaptionModel, decode: DecodeSettings) -> int:
    return decode.batch_size or images_at_once(model.lm)


def question_batches[Image](
    asked: Iterable[tuple[Image, Sequence[Question]]], size: int
) -> Iterator[list[tuple[Image, Question]]]:
    """Of up to `size` images, in order. An image's questions stay together where they fit."""
    batch: list[tuple[Image, Question]] = []
    images, room = 0, size * _QUESTIONS_AN_IMAGE
    for image, questions in asked:
        for start in range(0, len(questions), room):
            part = questions[start : start + room]
            if len(batch) + len(part) > room:
                yield batch
                batch, images = [], 0
            batch += [(image, question) for question in part]
            if (images := images + 1) == size:
                yield batch
                batch, images = [], 0
    if batch:
        yield batch


def answer_batch(
    model: CaptionModel, batch: Sequence[tuple[Encoded, Question]], decode: DecodeSettings, *, low: bool
) -> list[str]:
    with if_out_of_memory(f"Lower decode.batch_size (--batch-size), which is {batch_size(model, decode)}."):
        if not decode.rerank:
            return [own[0].text for own in candidates(model, batch, decode, low=low)]
        found = candidates(model, batch, replace(decode, beams=max(decode.beams, reranking.BEAMS)), low=low)
        prompter = model.prompter
        # The text tower knows captions. An answer that names what is easiest to see need not be the right one.
        return [
            model.reranker.best(image.pooled, own) if prompter.is_caption(prompter.tokens(question)) else own[0].text
            for (image, question), own in zip(batch, found, strict=True)
        ]
