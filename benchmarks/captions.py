"""Training and captioning."""

import math
import random
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import batched
from pathlib import Path
from unittest.mock import patch

import torch

from benchmarks.case import Bench, Case, Work
from benchmarks.stock import StockCaptioner, with_peft
from bridgelib.backbones.language import lora
from bridgelib.captioning.dataset import CaptionSet
from bridgelib.captioning.model import CaptionModel
from bridgelib.captioning.settings import LoraSettings, TrainSettings
from bridgelib.captioning.training.captions import train_captioner
from bridgelib.core.runtime import Runtime, take_over_process
from bridgelib.data.features.extraction import extract
from bridgelib.data.features.store import FeatureStore
from bridgelib.inference.captioner import Captioner, load_bundle

_STOCK_ROWS, _STOCK_IMAGES = 16, 32  # in a training step, and in a call to generate
_QUESTIONS = ("What is it?", "How many are there?", "Which colour is it?", "Where is it?")
_ONE_EPOCH = TrainSettings(epochs=1, dropout=0.3)  # as the recipe for captions has it


def _loaded(bench: Bench, runtime: Runtime, *, stock: bool = True) -> tuple[CaptionModel, int]:
    model, decode, _ = load_bundle(bench.bundle, runtime, trust_remote_code=True, stock=stock)
    return model, decode.max_tokens or model.longest_answer


def stock_captioner(bench: Bench) -> tuple[StockCaptioner, int]:
    model, max_tokens = _loaded(bench, bench.runtime)
    lora.merge(model.lm.model)
    return StockCaptioner(bench, model), max_tokens


def stock_training(bench: Bench, each: int, with_lora: bool = False) -> Work:
    """Its rate does not depend on the number of captions, so a sample of them is timed."""
    stock, paths, rows = stock_captioner(bench)[0], bench.images(256), bench.texts(256, each)
    weights = [*stock.ours.connector.parameters(), *(with_peft(stock.lm) if with_lora else ())]
    optimizer = torch.optim.AdamW(weights, fused=True)
    warm_up, *batches = batched(random.Random(0).sample(rows, (1 + bench.few(6)) * _STOCK_ROWS), _STOCK_ROWS)

    def train(batches: list) -> None:
        for batch in batches:
            stock.loss([paths[row.hash] for row in batch], [row.text for row in batch]).backward()
            torch.nn.utils.clip_grad_norm_(weights, 1.0)
            optimizer.step()
            optimizer.zero_grad()

    train([warm_up])
    return Work(partial(train, batches), sum(map(len, batches)))


def our_training(bench: Bench, each: int, with_lora: bool = False, merges: bool = True, long: bool = True) -> Work:
    model, store = (
        _loaded(bench, take_over_process(bench.settings), stock=False)[0],
        FeatureStore(bench.folder / "features"),
    )
    rows, settings = bench.texts(len(bench.encoded), each), _ONE_EPOCH
    if not merges:
        model.paired, settings = replace(model.paired, keep=1.0), replace(settings, mixed_modes=0)
    weights = model.attach_lora(LoraSettings.rank, 0) if with_lora else []
    train = CaptionSet(model, store, rows)
    run = partial(train_captioner, val=None, settings=settings, lm_weights=weights, lm_lr=LoraSettings.lr)
    # The sample stands for a long run or a short one. Compiling happens once, and is not timed.
    compiling = ExitStack()
    if long and model.lm.runtime.int8:
        compiling.enter_context(train.in_int8(settings.batch_size, math.inf))
        compiling.enter_context(patch("bridgelib.captioning.training.captions.int8_pays", return_value=False))
    run(CaptionSet(model, store, rows[: each * settings.batch_size]))

    def timed() -> None:
        with compiling:
            run(train)

    return Work(timed, len(rows))


def our_epoch_from_files(bench: Bench) -> Work:
    """Loading the encoder, tokenizing and probing are timed too."""
    runtime, rows = take_over_process(bench.settings), bench.texts(512, 5)
    model = _loaded(bench, runtime, stock=False)[0]

    def run() -> None:
        with tempfile.TemporaryDirectory() as scratch:
            extract(
                bench.images(512), bench.encoder, runtime, Path(scratch, "store"), Path(scratch, "pool"), patches=True
            )
            train_captioner(CaptionSet(model, FeatureStore(Path(scratch, "store")), rows), None, _ONE_EPOCH)

    return Work(run, len(rows))


def stock_captioning(bench: Bench, beams: int) -> Work:
    (stock, max_tokens), paths = stock_captioner(bench), list(bench.images(bench.few(128)).values())
    stock.caption(paths[:2], beams, max_tokens)
    return Work(
        lambda: [stock.caption(batch, beams, max_tokens) for batch in batched(paths, _STOCK_IMAGES)], len(paths)
    )


def our_captioning(bench: Bench, beams: int, rerank: bool = False) -> Work:
    """As a Python caller gets it, without the process-wide settings of the stages and commands."""
    captioner, paths = _captioner(bench), list(bench.images(bench.few(128)).values())
    captioner.caption(paths[:2], beams=beams, rerank=rerank)
    return Work(lambda: captioner.caption(paths, beams=beams, rerank=rerank), len(paths))


def _captioner(bench: Bench) -> Captioner:
    return Captioner.load(bench.bundle, precision=bench.settings.precision, trust_remote_code=True)


def _questions(bench: Bench, images: int) -> tuple[list[Path], list[str]]:
    """Where the texts have no questions, each image is asked a few."""
    paths = bench.images(bench.few(images))
    asked = [(paths[row.hash], row.question) for row in bench.corpus.texts if row.hash in paths and row.question]
    asked = asked or [(path, question) for path in paths.values() for question in _QUESTIONS]
    return [path for path, _ in asked], [question for _, question in asked]


def stock_asking(bench: Bench) -> Work:
    (stock, max_tokens), (paths, questions) = stock_captioner(bench), _questions(bench, 16)
    batches = list(zip(batched(paths, _STOCK_IMAGES), batched(questions, _STOCK_IMAGES), strict=True))
    stock.caption(paths[:2], 1, max_tokens, questions[:2])
    return Work(lambda: [stock.caption(images, 1, max_tokens, own) for images, own in batches], len(paths))


def our_asking(bench: Bench) -> Work:
    captioner, (paths, questions) = _captioner(bench), _questions(bench, 128)
    captioner.caption(paths[:2], prompt=questions[:2], beams=1)
    return Work(lambda: captioner.caption(paths, prompt=questions, beams=1), len(paths))


CASES = {
    "train": Case(
        "training, five captions an image", "captions", partial(stock_training, each=5), partial(our_training, each=5)
    ),
    "train-unmerged": Case(
        "training on all of an image's tokens, as stock does",
        "captions",
        partial(stock_training, each=5),
        partial(our_training, each=5, merges=False),
    ),
    "train-short": Case(
        "training on few images: all tokens, and not compiled",
        "captions",
        partial(stock_training, each=5),
        partial(our_training, each=5, merges=False, long=False),
    ),
    "train-single": Case(
        "training, one caption an image", "captions", partial(stock_training, each=1), partial(our_training, each=1)
    ),
    "lora": Case(
        "training with LoRA, against peft",
        "captions",
        partial(stock_training, each=5, with_lora=True),
        partial(our_training, each=5, with_lora=True),
    ),
    "epoch": Case("files to one trained epoch", "captions", partial(stock_training, each=5), our_epoch_from_files),
    "rerank": Case(
        "captioning with `--rerank`, against stock's 3 beams",
        "images",
        partial(stock_captioning, beams=3),
        partial(our_captioning, beams=3, rerank=True),
    ),
    "ask": Case("answering a table of questions", "questions", stock_asking, our_asking),
    "greedy": Case(
        "captioning, greedy", "images", partial(stock_captioning, beams=1), partial(our_captioning, beams=1)
    ),
    "beams": Case(
        "captioning, 3 beams", "images", partial(stock_captioning, beams=3), partial(our_captioning, beams=3)
    ),
    "beams-8": Case(
        "captioning, 8 beams", "images", partial(stock_captioning, beams=8), partial(our_captioning, beams=8)
    ),
}
