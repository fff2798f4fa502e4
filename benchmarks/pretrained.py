"""SmolVLM as the start, against transformers and peft."""

import csv
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image

from benchmarks.case import Bench, Case, Work, pinned
from benchmarks.stock import with_peft
from bridgelib.backbones.encoder.settings import FeatureSettings
from bridgelib.backbones.encoder.spec import EncoderSpec
from bridgelib.backbones.families import whole_model
from bridgelib.captioning.pretrained import untuned_captioner
from bridgelib.captioning.recipe import recipe_for
from bridgelib.captioning.scores import CaptionScores
from bridgelib.captioning.settings import DecodeSettings
from bridgelib.core.runtime import take_over_process
from bridgelib.data.corpus import TextRow
from bridgelib.data.features.extraction import extract
from bridgelib.inference.captioner import Captioner
from bridgelib.pipeline.scaffold import create_project

_START = "smolvlm-256m"
_TRAIN, _VAL, _SCORED, _TIMED = 200, 16, 200, 32  # photos
_STOCK_STEPS, _STOCK_BATCH, _STOCK_LR, _ANSWER_TOKENS = 75, 8, 4e-4, 32
_RECIPE = recipe_for([TextRow("", "", "a caption")], pretrained=True)


class StockSmolVlm:
    """With one view an image, as ours has."""

    def __init__(self, bench: Bench) -> None:
        self.runtime, backbone = bench.runtime, pinned("init", _START)
        self.processor = backbone.pretrained(transformers.AutoProcessor, do_image_splitting=False)
        self.model = whole_model(backbone, self.runtime.dtype).to(self.runtime.device)
        content = [{"type": "image"}, {"type": "text", "text": _RECIPE["prompt.text"]}]
        self.prompt = self.processor.apply_chat_template(
            [{"role": "user", "content": content}], add_generation_prompt=True
        )

    def inputs(self, paths: Sequence[Path], answers: Sequence[str]) -> Any:
        images, texts = [[Image.open(path).convert("RGB")] for path in paths], [self.prompt + text for text in answers]
        batch = self.processor(images=images, text=texts, padding=True, padding_side="right", return_tensors="pt")
        return batch.to(self.runtime.device)

    def loss(self, paths: Sequence[Path], captions: Sequence[str]) -> torch.Tensor:
        batch = self.inputs(paths, [f" {caption}<end_of_utterance>" for caption in captions])
        answer_ids = self.processor.tokenizer(f" {captions[0]}<end_of_utterance>").input_ids
        labels = batch.input_ids.masked_fill(batch.attention_mask == 0, -100)
        labels[:, : int(batch.attention_mask[0].sum()) - len(answer_ids)] = -100
        return self.model(**batch, labels=labels, use_cache=False).loss

    @torch.no_grad()
    def caption(self, paths: Sequence[Path]) -> list[str]:
        captions = []
        for part in batched(paths, _STOCK_BATCH):
            batch = self.inputs(part, [""] * len(part))
            ids = self.model.generate(**batch, num_beams=DecodeSettings.beams, max_new_tokens=_ANSWER_TOKENS)
            captions += self.processor.batch_decode(ids[:, batch.input_ids.shape[1] :], skip_special_tokens=True)
        return captions


def _cider(bench: Bench, caption: Callable[[list[Path]], list[str]]) -> float:
    """On the last val photos. The recipe was chosen on the first."""
    scored = [image for image in bench.corpus.images if image.split == "val"][-_SCORED:]
    references = [[row.text for row in bench.corpus.texts if row.hash == image.hash] for image in scored]
    said = caption([bench.folder / "images" / image.file for image in scored])
    return CaptionScores.of(said, references).summary()["cider"]


def stock_tuning(bench: Bench) -> Work:
    """Its rate does not depend on the number of epochs, so it stops at the steps that the usual recipe takes."""
    stock, paths, rows = StockSmolVlm(bench), bench.images(_TRAIN), bench.texts(_TRAIN, 5)
    optimizer = torch.optim.AdamW(with_peft(stock.model.model.text_model), _STOCK_LR, fused=True)
    batches = list(batched(random.Random(0).sample(rows, _STOCK_STEPS * _STOCK_BATCH), _STOCK_BATCH))
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _STOCK_LR, len(batches))

    def train() -> None:
        for batch in batches:
            stock.loss([paths[row.hash] for row in batch], [row.text for row in batch]).backward()
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()

    return Work(train, sum(map(len, batches)), cider=partial(_cider, bench, stock.caption))


def our_tuning(bench: Bench) -> Work:
    """A new project's `dvc repro`, up to the bundle."""
    paths, table, project = bench.images(_TRAIN + _VAL), bench.folder / "few.csv", bench.folder / "project"
    with table.open("w", newline="", encoding="utf-8") as file:
        splits = {image: "train" if place < _TRAIN else "val" for place, image in enumerate(paths)}
        rows = [(paths[row.hash], row.text, splits[row.hash]) for row in bench.texts(len(paths), 5)]
        csv.writer(file).writerows([("image", "caption", "split"), *rows])
    create_project(project, {"captions": table})
    (params := project / "params.yaml").write_text(params.read_text().replace("init: portal", f"init: {_START}"))
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    run = partial(subprocess.run, ["dvc", "repro", "bundle_captioner"], cwd=project, env=environment, check=True)
    return Work(
        partial(run, capture_output=True),
        len(bench.texts(_TRAIN, 5)) * _RECIPE["lora.epochs"],
        cider=lambda: _cider(bench, Captioner.load(project / "data/models/captioner").caption),
    )


def stock_extraction(bench: Bench) -> Work:
    stock, paths = StockSmolVlm(bench), list(bench.images(bench.few(_TIMED)).values())

    @torch.no_grad()
    def run(paths: Sequence[Path]) -> None:
        for part in batched(paths, _STOCK_BATCH):
            stock.model.model.vision_model(
                stock.inputs(part, [""] * len(part)).pixel_values[:, 0].to(stock.model.dtype)
            )

    run(paths[:1])
    return Work(partial(run, paths), len(paths))


def our_extraction(bench: Bench) -> Work:
    """Loading the tower is timed too."""
    runtime, images = take_over_process(bench.settings), bench.images(bench.few(4 * _TIMED))
    spec = EncoderSpec.of(pinned("init", _START), FeatureSettings())

    def run() -> None:
        with tempfile.TemporaryDirectory() as scratch:
            extract(images, spec, runtime, Path(scratch, "store"), Path(scratch, "pool"), patches=True)

    return Work(run, len(images))


def captioning(bench: Bench, *, stock: bool) -> Work:
    """Untuned, so that both sides say the same."""
    paths = list(bench.images(bench.few(_TIMED)).values())
    if stock:
        caption: Callable[[list[Path]], object] = StockSmolVlm(bench).caption
    else:
        model = untuned_captioner(pinned("init", _START), _RECIPE["prompt.text"])
        Captioner.write(bench.folder / "untuned", model, DecodeSettings(max_tokens=_ANSWER_TOKENS), low=False)
        del model
        caption = Captioner.load(bench.folder / "untuned", precision=bench.settings.precision).caption
    caption(paths[:1])
    return Work(partial(caption, paths), len(paths))


CASES = {
    "smolvlm-tune": Case("SmolVLM, files to a tuned model", "captions", stock_tuning, our_tuning),
    "smolvlm-extract": Case("SmolVLM, extraction", "images", stock_extraction, our_extraction),
    "smolvlm-caption": Case(
        "SmolVLM, captioning", "images", partial(captioning, stock=True), partial(captioning, stock=False)
    ),
}
