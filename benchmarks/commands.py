"""Whole commands, start-up included. Run as a module, this is the script that a user of transformers would write."""

import subprocess
import sys
import timeit
from collections.abc import Iterator
from functools import partial
from itertools import batched
from pathlib import Path

from benchmarks.case import Bench, Case, Work

_BEAMS, _BATCH = 3, 32
# The least that a classifier on stock transformers must do: its head, and any class names, are left out.
_STOCK_CLASSIFY = """
import sys, torch, transformers
from PIL import Image
tower = transformers.SiglipVisionModel.from_pretrained(sys.argv[1])
pixels = transformers.SiglipImageProcessorPil.from_pretrained(sys.argv[1])(Image.open(sys.argv[2]), return_tensors="pt")
with torch.no_grad():
    print(tower(**pixels).pooler_output.argmax())
"""


def _timed(*command: object, items: int = 1, repeats: int = 1) -> Work:
    return Work(
        partial(subprocess.run, list(map(str, command)), check=True, capture_output=True), items, repeats=repeats
    )


def stock_script(bench: Bench, images: int) -> Work:
    return _timed(
        sys.executable,
        "-m",
        __name__,
        bench.bundle,
        *bench.images(images).values(),
        items=images,
        repeats=1 + 2 // images,
    )


def caption_command(bench: Bench, images: int) -> Work:
    options = ("caption", "--model", bench.bundle, "--beams", _BEAMS, *bench.images(images).values())
    return _timed(Path(sys.executable).with_name("bridgelib"), *options, items=images, repeats=1 + 2 // images)


def stock_classifying(bench: Bench) -> Work:
    (image,) = bench.images(1).values()
    return _timed(sys.executable, "-c", _STOCK_CLASSIFY, bench.encoder.backbone.folder, image, repeats=3)


def classify_command(bench: Bench) -> Work:
    options = ("classify", "--model", "data/models/classifier", *bench.images(1).values())
    return _timed(Path(sys.executable).with_name("bridgelib"), *options, repeats=3)


def start_up_times() -> Iterator[str]:
    """`dvc repro` is timed only where it has nothing to do, so that it can never start a run."""
    fresh = not subprocess.run(
        [sys.executable, "-m", "bridgelib", "verify", "--no-rebuild"], capture_output=True
    ).returncode
    idle = [("dvc", "repro")] if fresh and Path("data/tracked.txt").exists() else []
    for program, *arguments in (("bridgelib", "--help"), *idle):
        seconds = min(
            timeit.repeat(_timed(Path(sys.executable).with_name(program), *arguments).run, number=1, repeat=3)
        )
        yield f"`{program} {' '.join(arguments)}`: {seconds:.2f} s"


CASES = {
    f"command-{count}": Case(
        f"`bridgelib caption`, {count} at once",
        "images",
        partial(stock_script, images=count),
        partial(caption_command, images=count),
    )
    for count in (1, 100)
} | {"classify-1": Case("`bridgelib classify`, 1 at once", "images", stock_classifying, classify_command)}

if __name__ == "__main__":
    from benchmarks.captions import stock_captioner

    bundle, *paths = map(Path, sys.argv[1:])
    stock, max_tokens = stock_captioner(Bench(Path(), bundle))
    for batch in batched(paths, _BATCH):
        print(*stock.caption(batch, _BEAMS, max_tokens), sep="\n")
