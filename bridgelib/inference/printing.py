"""What `bridgelib caption` and `bridgelib classify` print."""

import argparse
import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import tee
from pathlib import Path
from typing import Any

from bridgelib.core.errors import BridgeError
from bridgelib.core.images import UnreadableImage, load_image
from bridgelib.core.progress import progress
from bridgelib.core.runtime import take_over_process
from bridgelib.core.settings import RuntimeSettings
from bridgelib.inference.captioner import Captioner, Options
from bridgelib.inference.classifier import Classifier
from bridgelib.inference.inputs import each_image

Answer = tuple[dict[str, Any], str]  # a row's JSON fields, and its line of text
Answers = Iterator[Answer]


def print_answers(options: argparse.Namespace) -> int:
    """An unreadable image is named on stderr and makes the exit code 1. The others are still answered."""
    if missing := [str(path) for path in options.images if not path.exists()]:
        raise BridgeError(f"{', '.join(missing)}: no such file or folder.")
    if not (paths := [Path(str(path)) for path in each_image(options.images)]):
        raise BridgeError(f"There are no images in {', '.join(map(str, options.images))}.")
    settle_device(options)
    asked, named = tee(filter(is_readable, paths))
    answers = (_captions if options.command == "caption" else _classes)(options, asked)
    return print_rows(
        ((str(path), answer) for answer, path in zip(answers, named, strict=True)),
        list(map(str, paths)),
        as_json=options.json,
    )


def settle_device(options: argparse.Namespace) -> None:
    options.device = take_over_process(RuntimeSettings(options.device, options.precision)).device.type


def print_rows(rows: Iterable[tuple[str, Answer]], images: Sequence[str], *, as_json: bool) -> int:
    """`images` has a name for each row that was asked for. Returns 1 if some did not come."""
    width, answered = max(map(len, images)), 0
    with progress("Answering", "row", total=len(images)) as bar:
        for image, (fields, text) in rows:
            if sys.stdout.isatty():
                bar.clear()
            line = json.dumps({"image": image} | fields, ensure_ascii=False)
            print(line if as_json else f"{image:{width}}  {' '.join(text.splitlines())}", flush=True)
            bar.update()
            answered += 1
    return int(answered < len(images))


def is_readable(path: Path) -> bool:
    try:
        load_image(path, least_side=1)
    except UnreadableImage as error:
        print(f"bridgelib: {error}", file=sys.stderr)
        return False
    return True


def load_captioner(options: argparse.Namespace) -> tuple[Captioner, Options]:
    captioner = Captioner.load(
        options.model,
        device=options.device,
        precision=options.precision,
        trust_remote_code=options.trust_remote_code,
        batch_size=options.batch_size,
    )
    low = None if options.tokens is None else options.tokens == "low"
    return captioner, Options(low=low, beams=options.beams, max_tokens=options.max_tokens)


def _captions(options: argparse.Namespace, images: Iterable[Path]) -> Answers:
    captioner, decoding = load_captioner(options)
    for text in captioner.stream(images, prompt=options.prompt, **decoding):
        yield {"caption": text}, text


def _classes(options: argparse.Namespace, images: Iterable[Path]) -> Answers:
    classifier = Classifier.load(options.model, device=options.device, precision=options.precision)
    classes = None if options.classes is None else [name.strip() for name in options.classes.split(",") if name.strip()]
    for prediction in classifier.stream(images, classes, top_k=options.top_k):
        top = [{"label": label, "score": score} for label, score in prediction.top]
        fields = top[0] | {"top": top} if options.top_k > 1 else top[0]
        text = "  ".join(f"{label} {score:.0%}" for label, score in prediction.top)
        yield fields | prediction.novelty_fields(), text + "  (unlike any shot)" * bool(prediction.unlike_any_shot)
