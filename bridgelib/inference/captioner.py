"""Caption images, and answer questions about them, with a trained bundle."""

import os
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, tee
from pathlib import Path
from typing import Any, TypedDict, Unpack

from bridgelib.backbones.encoder.vision import VisionEncoder
from bridgelib.backbones.language.model import LanguageModel
from bridgelib.captioning.answering import answer_batch, batch_size, question_batches
from bridgelib.captioning.connectors.paired import PairedConnector
from bridgelib.captioning.files import CONNECTOR_FILE
from bridgelib.captioning.model import CaptionModel
from bridgelib.captioning.settings import DecodeSettings
from bridgelib.captioning.turns import Question
from bridgelib.core.errors import BridgeError
from bridgelib.core.runtime import Runtime
from bridgelib.core.settings import RuntimeSettings
from bridgelib.inference.bundle import CAPTIONER, read_manifest, write_captioner_manifest
from bridgelib.inference.inputs import AnyImage, Images, as_image, each_image
from bridgelib.inference.packing import with_packed_files


class Options(TypedDict, total=False):
    """None keeps the bundle's setting."""

    low: bool | None
    beams: int | None
    max_tokens: int | None


def load_bundle(
    folder: Path, runtime: Runtime, *, trust_remote_code: bool = False
) -> tuple[CaptionModel, DecodeSettings, bool]:
    """The model, how it decodes, and whether it uses low-token mode."""
    manifest, connector = read_manifest(CAPTIONER, folder), PairedConnector.load(folder / CONNECTOR_FILE)
    lm = LanguageModel.load(with_packed_files(connector.lm, folder), runtime, trust_remote_code=trust_remote_code)
    model = CaptionModel.load(folder, lm)
    with_packed_files(model.paired.encoder.backbone, folder)
    return model, DecodeSettings(**manifest["decode"]), manifest["low"]


class Captioner:
    def __init__(self, model: CaptionModel, decode: DecodeSettings, *, low: bool) -> None:
        self.model, self.decode, self.low = model, decode, low
        self.encoder = VisionEncoder(model.paired.encoder, model.lm.runtime)

    @staticmethod
    def write(folder: Path, model: CaptionModel, decode: DecodeSettings, *, low: bool) -> None:
        model.save(folder)
        write_captioner_manifest(folder, model.paired.encoder.backbone, model.lm.backbone, decode, low=low)

    @classmethod
    def load(
        cls,
        folder: str | os.PathLike[str],
        *,
        device: str = "auto",
        precision: str = "auto",
        trust_remote_code: bool = False,
        batch_size: int | None = None,
    ) -> "Captioner":
        """A bundle cannot allow its language model's own code to run: only the caller can."""
        runtime = Runtime.choose(RuntimeSettings(device, precision))
        model, decode, low = load_bundle(Path(folder), runtime, trust_remote_code=trust_remote_code)
        return cls(model, replace(decode, batch_size=batch_size), low=low)

    def caption(
        self,
        images: Images,
        *,
        prompt: str | Sequence[str] | None = None,
        low: bool | None = None,
        beams: int | None = None,
        max_tokens: int | None = None,
    ) -> list[str]:
        """A caption for each image, and for each one in a folder. None keeps the bundle's setting.

        `prompt` is a question for all of the images, or a list with one for each.
        """
        return list(self.stream(images, prompt=prompt, low=low, beams=beams, max_tokens=max_tokens))

    def stream(
        self, images: Images, *, prompt: str | Sequence[str] | None = None, **options: Unpack[Options]
    ) -> Iterator[str]:
        """As `caption`, holding one batch at a time."""
        if prompt is None or isinstance(prompt, str):
            question = self._checked(Question(prompt or ""))
            return self._answers(((image, [question]) for image in each_image(images)), **options)
        if len(sources := list(each_image(images))) != len(prompt):
            raise BridgeError(
                f"prompt has {len(prompt)} entries, for {len(sources)} images. Give one, or one for each."
            )
        return self.answer_each(list(zip(sources, map(Question, prompt), strict=True)), **options)

    def ask(
        self,
        image: AnyImage,
        question: str,
        history: Iterable[Sequence[str]] | None = None,
        **options: Unpack[Options],
    ) -> str:
        """The answer to one question. `history` holds the earlier questions about this image, each with its answer."""
        earlier: Any = tuple(turn if isinstance(turn, str | dict) else tuple(turn) for turn in history or ())
        return next(self.answer_each([(image, Question(question, earlier))], **options))

    def answer_each(self, asked: Sequence[tuple[AnyImage, Question]], **options: Unpack[Options]) -> Iterator[str]:
        """In order. An image is encoded and read once for all its questions, wherever they stand."""
        places: dict[Hashable, list[int]] = defaultdict(list)
        for place, (image, question) in enumerate(asked):
            self._checked(question)
            places[image if isinstance(image, str | bytes | Path) else id(image)].append(place)
        groups = ((asked[own[0]][0], [asked[place][1] for place in own]) for own in places.values())
        waiting, due = {}, 0
        for place, answer in zip(chain(*places.values()), self._answers(groups, **options), strict=True):
            waiting[place] = answer
            while due in waiting:
                yield waiting.pop(due)
                due += 1

    def _checked(self, question: Question) -> Question:
        pairs = all(isinstance(turn, tuple) and len(turn) == 2 for turn in question.history)
        if not (pairs and all(isinstance(text, str) for text in chain([question.text], *question.history))):
            raise BridgeError("A question is a string, and history a list of (question, answer) pairs of strings.")
        if self.model.needs_question and not question.text.strip():
            raise BridgeError(
                "This model was trained only on questions, so it needs one. Give it with --prompt or `bridgelib ask`; "
                "in Python, with prompt= or Captioner.ask."
            )
        return question

    def _answers(
        self,
        asked: Iterable[tuple[AnyImage, Sequence[Question]]],
        low: bool | None = None,
        beams: int | None = None,
        max_tokens: int | None = None,
    ) -> Iterator[str]:
        given = {key: value for key, value in {"beams": beams, "max_tokens": max_tokens}.items() if value is not None}
        decode, low = replace(self.decode, **given), self.low if low is None else low
        for_images, for_questions = tee(asked)
        features = self.encoder.encode(as_image(image) for image, _ in for_images)
        pairs = zip(features, (questions for _, questions in for_questions), strict=True)
        for batch in question_batches(pairs, batch_size(self.model, decode)):
            yield from answer_batch(self.model, batch, decode, low=low)
