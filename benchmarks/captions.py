"""Training and captioning."""

import random
import tempfile
from functools import partial
from pathlib import Path

import torch

from benchmarks.case import Bench, Case, Work
from benchmarks.stock import StockCaptioner
from bridgelib.backbones.language.lora import attach
from bridgelib.backbones.language.model import LanguageModel
from bridgelib.captioning.dataset import CaptionSet
from bridgelib.captioning.model import CaptionModel
from bridgelib.captioning.settings import LoraSettings, TrainSettings
from bridgelib.captioning.training.captions import train_captioner
from bridgelib.core.batches import in_batches
from bridgelib.core.runtime import Runtime, take_over_process
from bridgelib.data.features.extraction import extract
from bridgelib.data.features.store import FeatureStore
from bridgelib.inference.captioner import Captioner

_STOCK_ROWS, _STOCK_IMAGES = 16, 32  # in a training step, and in a call to generate
_ONE_EPOCH = TrainSettings(epochs=1)


def _model(bench: Bench, runtime: Runtime) -> CaptionModel:
    return CaptionModel.load(bench.bundle, LanguageModel.load(bench.lm, runtime))


def stock_captioner(bench: Bench) -> tuple[StockCaptioner, int]:
    model = _model(bench, Runtime.choose())
    opening = model.lm.embed(torch.tensor(model.prompter.template.opening))
    return StockCaptioner(
        bench, model.connector, opening, model.embed(model.prompter.tokens("")).detach()
    ), model.longest_answer


def stock_training(bench: Bench, each: int, lora: bool = False) -> Work:
    """Its rate does not depend on the number of captions, so a sample of them is timed."""
    stock, paths, rows = stock_captioner(bench)[0], bench.images(256), bench.texts(256, each)
    weights = [*stock.connector.parameters(), *(attach(stock.lm, LoraSettings.rank, 0) if lora else ())]
    optimizer = torch.optim.AdamW(weights, fused=True)
    warm_up, *batches = in_batches(random.Random(0).sample(rows, 7 * _STOCK_ROWS), _STOCK_ROWS)

    def train(batches: list) -> None:
        for batch in batches:
            stock.loss([paths[row.hash] for row in batch], [row.text for row in batch]).backward()
            torch.nn.utils.clip_grad_norm_(weights, 1.0)
            optimizer.step()
            optimizer.zero_grad()

    train([warm_up])
    return Work(partial(train, batches), sum(map(len, batches)))


def our_training(bench: Bench, each: int, lora: bool = False) -> Work:
    model, store = _model(bench, take_over_process()), FeatureStore(bench.folder / "features")
    rows = bench.texts(256, each)
    weights = attach(model.lm.model, LoraSettings.rank, 0) if lora else []
    train, run = (
        CaptionSet(model, store, rows),
        partial(train_captioner, val=None, settings=_ONE_EPOCH, lm_weights=weights),
    )
    run(CaptionSet(model, store, rows[:16]))
    head = model.lm.model.lm_head.weight.numel()
    body = sum(weight.numel() for weight in model.lm.model.model.layers.parameters())
    flop = 4.0 * (body * train.lengths.sum() + head * train.answer_tokens(range(len(train))))
    return Work(partial(run, train), len(rows), flop)


def our_epoch_from_files(bench: Bench) -> Work:
    """Loading the encoder, tokenizing and probing are timed too."""
    runtime, rows = take_over_process(), bench.texts(512, 5)
    model = _model(bench, runtime)

    def run() -> None:
        with tempfile.TemporaryDirectory() as scratch:
            extract(
                bench.images(512), bench.encoder, runtime, Path(scratch, "store"), Path(scratch, "pool"), patches=True
            )
            train_captioner(CaptionSet(model, FeatureStore(Path(scratch, "store")), rows), None, _ONE_EPOCH)

    return Work(run, len(rows))


def stock_captioning(bench: Bench, beams: int) -> Work:
    (stock, max_tokens), paths = stock_captioner(bench), list(bench.images(128).values())
    stock.caption(paths[:2], beams, max_tokens)
    return Work(
        lambda: [stock.caption(batch, beams, max_tokens) for batch in in_batches(paths, _STOCK_IMAGES)], len(paths)
    )


def our_captioning(bench: Bench, beams: int) -> Work:
    """As a Python caller gets it, without the process-wide settings of the stages and commands."""
    captioner, paths = Captioner.load(bench.bundle), list(bench.images(128).values())
    captioner.caption(paths[:2], beams=beams)
    return Work(lambda: captioner.caption(paths, beams=beams), len(paths))


CASES = {
    "train": Case(
        "training, five captions an image", "captions", partial(stock_training, each=5), partial(our_training, each=5)
    ),
    "train-single": Case(
        "training, one caption an image", "captions", partial(stock_training, each=1), partial(our_training, each=1)
    ),
    "lora": Case(
        "training with LoRA, against peft",
        "captions",
        partial(stock_training, each=5, lora=True),
        partial(our_training, each=5, lora=True),
    ),
    "epoch": Case("files to one trained epoch", "captions", partial(stock_training, each=5), our_epoch_from_files),
    "greedy": Case(
        "captioning, greedy", "images", partial(stock_captioning, beams=1), partial(our_captioning, beams=1)
    ),
    "beams": Case(
        "captioning, 3 beams", "images", partial(stock_captioning, beams=3), partial(our_captioning, beams=3)
    ),
}
