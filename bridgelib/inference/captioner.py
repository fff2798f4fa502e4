"""Caption images, and answer questions about them, with a trained bundle."""

import os
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import batched, chain, tee
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypedDict, Unpack

from bridgelib.backbones.encoder.vision import VisionEncoder
from bridgelib.backbones.language.llama import is_plain_llama
from bridgelib.backbones.language.model import LanguageModel
from bridgelib.backbones.presets import USUAL_ENCODER, USUAL_LM
from bridgelib.captioning.answering import answer_batch, batch_size, question_batches
from bridgelib.captioning.connectors.paired import PairedConnector
from bridgelib.captioning.files import CONNECTOR_FILE, GUIDE_FILE, LORA_FILE, stored_tokenizer
from bridgelib.captioning.model import CaptionModel
from bridgelib.captioning.settings import DecodeSettings
from bridgelib.captioning.turns import Question
from bridgelib.core.errors import BridgeError
from bridgelib.core.formats import write_bytes
from bridgelib.core.runtime import Runtime
from bridgelib.core.settings import RuntimeSettings
from bridgelib.core.workers import even_size, side_by_side
from bridgelib.data.fingerprints import FILE as FINGERPRINTS
from bridgelib.inference.bundle import CAPTIONER, CARD, MANIFEST, read_manifest
from bridgelib.inference.captioner_files import write_manifest
from bridgelib.inference.inputs import AnyImage, Images, as_image, each_image
from bridgelib.inference.packing import Pack, with_packed_files

_FEWEST_TO_SHARE = 16  # With fewer answers, two workers would mostly read the same weights twice.


class Options(TypedDict, total=False):
    """None keeps the bundle's setting."""

    low: bool | None
    beams: int | None
    max_tokens: int | None
    rerank: bool | None


def load_bundle(
    folder: Path, runtime: Runtime, *, trust_remote_code: bool = False, stock: bool = True
) -> tuple[CaptionModel, DecodeSettings, bool]:
    """The model, how it decodes, and whether it uses low-token mode. With `stock`, it is in transformers' classes."""
    connector, decode, low = _open_bundle(folder)
    return _load_model(folder, connector, runtime, trust_remote_code, stock=stock), decode, low


def _open_bundle(folder: Path) -> tuple[PairedConnector, DecodeSettings, bool]:
    manifest, connector = read_manifest(CAPTIONER, folder), PairedConnector.load(folder / CONNECTOR_FILE)
    for backbone in (connector.encoder.backbone, connector.lm):
        with_packed_files(backbone, folder)
    return connector, DecodeSettings(**manifest["decode"]), manifest["low"]


def _load_model(
    folder: Path, connector: PairedConnector, runtime: Runtime, trust_remote_code: bool, *, stock: bool = False
) -> CaptionModel:
    load = LanguageModel.load if stock else partial(LanguageModel.load_quickly, tokenizer=stored_tokenizer(folder))
    return CaptionModel.load(folder, load(connector.lm, runtime, trust_remote_code=trust_remote_code), connector)


def _load_both(
    folder: Path, connector: PairedConnector, runtime: Runtime, trust_remote_code: bool
) -> tuple[CaptionModel, VisionEncoder]:
    """Side by side, since one is mostly Python and the other mostly torch."""
    load = partial(_load_model, folder, connector, runtime, trust_remote_code)
    if not is_plain_llama(connector.lm):  # transformers changes torch's default type while it loads a model.
        return load(), VisionEncoder(connector.encoder, runtime)
    _ = connector.encoder.backbone.folder  # Finding it may import the hub's code, which is for one thread to do.
    with ThreadPoolExecutor(1) as pool:
        encoder = pool.submit(VisionEncoder, connector.encoder, runtime)
        return load(), encoder.result()


class Captioner:
    def __init__(
        self,
        model: CaptionModel,
        decode: DecodeSettings,
        *,
        low: bool,
        bundle: Path | None = None,
        encoder: VisionEncoder | None = None,
    ) -> None:
        """What `save` needs of the `bundle` that the model came from is read now, since that folder may not last."""
        self.model, self.decode, self.low = model, decode, low
        self._pack = Pack.of(bundle) if bundle else None
        history = [bundle / name for name in (CARD, FINGERPRINTS)] if bundle else []
        self._history = {path.name: path.read_bytes() for path in history if path.is_file()}
        self.encoder = encoder or VisionEncoder(model.paired.encoder, model.lm.runtime)

    @staticmethod
    def write(folder: Path, model: CaptionModel, decode: DecodeSettings, *, low: bool) -> None:
        model.save(folder)
        write_manifest(folder, model.paired.encoder.backbone, model.lm.backbone, decode, low=low)

    @classmethod
    def load(
        cls,
        folder: str | os.PathLike[str],
        *,
        device: str = "auto",
        precision: str = "auto",
        trust_remote_code: bool = False,
        batch_size: int | None = None,
    ) -> Captioner:
        """A bundle cannot allow its language model's own code to run: only the caller can."""
        runtime = Runtime.choose(RuntimeSettings(device, precision))
        connector, decode, low = _open_bundle(Path(folder))
        model, encoder = _load_both(Path(folder), connector, runtime, trust_remote_code)
        return cls(model, replace(decode, batch_size=batch_size), low=low, bundle=Path(folder), encoder=encoder)

    @classmethod
    def fit(
        cls,
        source: str | os.PathLike[str],
        *,
        init: str | os.PathLike[str] = "portal",
        encoder: str = USUAL_ENCODER,
        lm: str = USUAL_LM,
        seed: int = 0,
        settings: Mapping[str, Any] | None = None,
        device: str = "auto",
        precision: str = "auto",
        trust_remote_code: bool = False,
    ) -> Captioner:
        """From a table or folder, as data.captions takes. It trains as the pipeline does, to the same weights.

        `settings` holds any other keys of params.yaml, such as {"train.epochs": 1, "data.images": "photos"}.
        """
        from bridgelib.inference.captioner_fitting import fit_bundle  # Only a fit needs the readers.
        from bridgelib.inference.fit_settings import chosen

        data = {"captions": os.path.abspath(os.path.expanduser(source)), "classes": None}
        given = {"init": init, "encoder": encoder, "lm": lm, "seed": seed, "trust_remote_code": trust_remote_code}
        runtime = Runtime.choose(RuntimeSettings(device, precision))
        with TemporaryDirectory(prefix="bridgelib-") as scratch:
            bundle = fit_bundle(chosen({"data": data} | given) | chosen(settings or {}), runtime, Path(scratch))
            return cls.load(bundle, device=device, precision=precision, trust_remote_code=trust_remote_code)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """As a bundle. A captioner that is there already is replaced."""
        folder = Path(folder).expanduser()
        if folder.exists() and not (folder / CONNECTOR_FILE).exists() and (folder.is_file() or any(folder.iterdir())):
            raise BridgeError(f"{folder} holds other files, so nothing was written. Name a new or an empty folder.")
        for name in (MANIFEST, LORA_FILE, GUIDE_FILE, CARD, FINGERPRINTS):  # Half a bundle has no manifest.
            (folder / name).unlink(missing_ok=True)
        for name, content in self._history.items():
            write_bytes(folder / name, content)
        if self._pack:
            self._pack.copy_to(folder)
        self.write(folder, self.model, self.decode, low=self.low)

    def caption(
        self,
        images: Images,
        *,
        prompt: str | Sequence[str] | None = None,
        low: bool | None = None,
        beams: int | None = None,
        max_tokens: int | None = None,
        rerank: bool | None = None,
    ) -> list[str]:
        """A caption for each image, and for each one in a folder. None keeps the bundle's setting.

        `prompt` is a question for all of the images, or a list with one for each.
        """
        return list(self.stream(images, prompt=prompt, low=low, beams=beams, max_tokens=max_tokens, rerank=rerank))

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
        **search: Any,
    ) -> Iterator[str]:
        given = {key: value for key, value in search.items() if value is not None}
        decode, low = replace(self.decode, **given), self.low if low is None else low
        if decode.rerank and self._pack:
            self._pack.require_text_tower()
        for_images, for_questions = tee(asked)
        features = self.encoder.encode(as_image(image) for image, _ in for_images)
        pairs = zip(features, (questions for _, questions in for_questions), strict=True)
        answered, device = partial(answer_batch, self.model, decode=decode, low=low), self.encoder.device
        for batch in question_batches(pairs, batch_size(self.model, decode)):
            size = even_size(len(batch), len(batch), device) if len(batch) >= _FEWEST_TO_SHARE else len(batch)
            yield from chain.from_iterable(side_by_side(answered, batched(batch, size), device))
