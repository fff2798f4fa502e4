"""What `bridgelib caption` and `bridgelib classify` print."""

import argparse
import json
import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import tee
from pathlib import Path
from typing import Any

from bridgelib.basics.errors import BridgeError
from bridgelib.basics.progress import progress
from bridgelib.compute.runtime import RuntimeSettings, take_over_process
from bridgelib.images import UnreadableImage, load_image
from bridgelib.inference.captioner import Captioner
from bridgelib.inference.classifier import Classifier
from bridgelib.inference.inputs import each_image

# From images to each one's JSON fields and its line of text.
Answers = Callable[[Iterable[Path]], Iterable[tuple[dict[str, Any], str]]]


def _captions(options: argparse.Namespace) -> Answers:

    captioner = Captioner.load(
        options.model, device=options.device, precision=options.precision, trust_remote_code=options.trust_remote_code
    )
    low = options.tokens and options.tokens == "low"
    return lambda images: (
        ({"caption": text}, text)
        for text in captioner.stream(images, prompt=options.prompt, low=low, beams=options.beams)
    )


def _classes(options: argparse.Namespace) -> Answers:

    classifier = Classifier.load(options.model, device=options.device, precision=options.precision)
    classes = None if options.classes is None else [name.strip() for name in options.classes.split(",") if name.strip()]

    def answers(images: Iterable[Path]) -> Iterator[tuple[dict[str, Any], str]]:
        for prediction in classifier.stream(images, classes, top_k=options.top_k):
            top = [{"label": label, "score": score} for label, score in prediction.top]
            yield (
                top[0] | ({"top": top} if options.top_k > 1 else {}),
                "  ".join(f"{label} {score:.0%}" for label, score in prediction.top),
            )

    return answers


def print_answers(options: argparse.Namespace) -> int:
    """An unreadable image is named on stderr and makes the exit code 1. The others are still answered."""

    if missing := [str(path) for path in options.images if not path.exists()]:
        raise BridgeError(f"{', '.join(missing)}: no such file or folder.")
    if not (paths := [Path(str(path)) for path in each_image(options.images)]):
        raise BridgeError(f"There are no images in {', '.join(map(str, options.images))}.")

    take_over_process(RuntimeSettings(options.device, options.precision))
    answers, width = (
        (_captions if options.command == "caption" else _classes)(options),
        max(len(str(path)) for path in paths),
    )

    def readable(path: Path) -> bool:
        try:
            return bool(load_image(path, least_side=1))
        except UnreadableImage as error:
            print(f"bridgelib: {error}", file=sys.stderr)
            return False

    (asked, named), answered = tee(filter(readable, paths)), 0
    with progress("Images", "image", total=len(paths)) as bar:
        for (fields, text), path in zip(answers(asked), named, strict=True):
            line = (
                json.dumps({"image": str(path)} | fields, ensure_ascii=False)
                if options.json
                else f"{path!s:{width}}  {' '.join(text.splitlines())}"
            )
            if sys.stdout.isatty():
                bar.clear()
            print(line, flush=True)
            bar.update()
            answered += 1
    return int(answered < len(paths))
