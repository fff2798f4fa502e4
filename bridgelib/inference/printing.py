"""What `bridgelib caption` and `bridgelib classify` print."""

import argparse
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import tee
from pathlib import Path
from typing import Any

from bridgelib.core.errors import BridgeError
from bridgelib.core.images import UnreadableImage, load_image
from bridgelib.core.output import csv_lines, json_line, print_error, printable
from bridgelib.core.progress import progress
from bridgelib.core.runtime import take_over_process
from bridgelib.core.settings import RuntimeSettings
from bridgelib.inference.captioner import Captioner, Options
from bridgelib.inference.classifier import Classifier, listed_classes
from bridgelib.inference.inputs import each_image

type Answer = tuple[dict[str, Any], str]  # a row's JSON fields, and its line of text
type Answers = Iterator[Answer]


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
        options,
    )


def settle_device(options: argparse.Namespace) -> None:
    options.device = take_over_process(RuntimeSettings(options.device, options.precision)).device.type


def print_rows(rows: Iterable[tuple[str, Answer]], images: Sequence[str], options: argparse.Namespace) -> int:
    """`images` has a name for each row that was asked for. Returns 1 if some did not come."""
    answered = 0

    def counted() -> Iterator[tuple[str, Answer]]:
        nonlocal answered
        for row in rows:
            yield row
            answered += 1
            bar.update()

    with progress("Answering", "row", total=len(images)) as bar:
        for line in _lines(counted(), max(len(printable(image)) for image in images), options):
            if sys.stdout.isatty():
                bar.clear()
            print(line, flush=True)
    return int(answered < len(images))


def _lines(rows: Iterable[tuple[str, Answer]], width: int, options: argparse.Namespace) -> Iterable[str]:
    if options.json:
        return (json_line({"image": image} | fields) for image, (fields, _) in rows)
    if options.csv:
        return csv_lines({"image": image} | in_columns(fields) for image, (fields, _) in rows)
    return (f"{printable(image):{width}}  {printable(' '.join(text.splitlines()))}" for image, (_, text) in rows)


def in_columns(fields: dict[str, Any]) -> dict[str, Any]:
    """The classes after the best become label_2, score_2 and so on."""
    runners_up = enumerate(fields.get("top", [])[1:], 2)
    columns = {f"{key}_{rank}": value for rank, own in runners_up for key, value in own.items()}
    return {key: value for key, value in fields.items() if key != "top"} | columns


def is_readable(path: Path) -> bool:
    try:
        load_image(path, least_side=1)
    except UnreadableImage as error:
        print_error(error)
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
    return captioner, Options(low=low, beams=options.beams, max_tokens=options.max_tokens, rerank=options.rerank)


def _captions(options: argparse.Namespace, images: Iterable[Path]) -> Answers:
    captioner, decoding = load_captioner(options)
    for text in captioner.stream(images, prompt=options.prompt, **decoding):
        yield {"caption": text}, text


def _classes(options: argparse.Namespace, images: Iterable[Path]) -> Answers:
    classifier = Classifier.load(options.model, device=options.device, precision=options.precision)
    classes = None if options.classes is None else listed_classes(options.classes)
    for prediction in classifier.stream(images, classes, top_k=options.top_k):
        text = "  ".join(f"{label} {score:.0%}" for label, score in prediction.top)
        yield prediction.fields(options.top_k), text + "  (unlike any shot)" * bool(prediction.unlike_any_shot)
