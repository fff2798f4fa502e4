"""What `bridgelib caption` and `bridgelib classify` print."""

import argparse
import json
import sys
from collections.abc import Iterable, Iterator
from itertools import tee
from pathlib import Path
from typing import Any

from bridgelib.core.errors import BridgeError
from bridgelib.core.images import UnreadableImage, load_image
from bridgelib.core.progress import progress
from bridgelib.core.runtime import take_over_process
from bridgelib.core.settings import RuntimeSettings
from bridgelib.inference.captioner import Captioner
from bridgelib.inference.classifier import Classifier
from bridgelib.inference.inputs import each_image

Answers = Iterator[tuple[dict[str, Any], str]]  # each image's JSON fields, and its line of text


def print_answers(options: argparse.Namespace) -> int:
    """An unreadable image is named on stderr and makes the exit code 1. The others are still answered."""
    if missing := [str(path) for path in options.images if not path.exists()]:
        raise BridgeError(f"{', '.join(missing)}: no such file or folder.")
    if not (paths := [Path(str(path)) for path in each_image(options.images)]):
        raise BridgeError(f"There are no images in {', '.join(map(str, options.images))}.")
    options.device = take_over_process(RuntimeSettings(options.device, options.precision)).device.type

    asked, named = tee(filter(_readable, paths))
    answers = (_captions if options.command == "caption" else _classes)(options, asked)
    width, answered = max(len(str(path)) for path in paths), 0
    with progress("Images", "image", total=len(paths)) as bar:
        for (fields, text), path in zip(answers, named, strict=True):
            if sys.stdout.isatty():
                bar.clear()
            as_json = json.dumps({"image": str(path)} | fields, ensure_ascii=False)
            print(as_json if options.json else f"{path!s:{width}}  {' '.join(text.splitlines())}", flush=True)
            bar.update()
            answered += 1
    return int(answered < len(paths))


def _readable(path: Path) -> bool:
    try:
        load_image(path, least_side=1)
    except UnreadableImage as error:
        print(f"bridgelib: {error}", file=sys.stderr)
        return False
    return True


def _captions(options: argparse.Namespace, images: Iterable[Path]) -> Answers:
    captioner = Captioner.load(
        options.model,
        device=options.device,
        precision=options.precision,
        trust_remote_code=options.trust_remote_code,
        batch_size=options.batch_size,
    )
    low = None if options.tokens is None else options.tokens == "low"
    for text in captioner.stream(images, prompt=options.prompt, low=low, beams=options.beams):
        yield {"caption": text}, text


def _classes(options: argparse.Namespace, images: Iterable[Path]) -> Answers:
    classifier = Classifier.load(options.model, device=options.device, precision=options.precision)
    classes = None if options.classes is None else [name.strip() for name in options.classes.split(",") if name.strip()]
    for prediction in classifier.stream(images, classes, top_k=options.top_k):
        top = [{"label": label, "score": score} for label, score in prediction.top]
        fields = top[0] | {"top": top} if options.top_k > 1 else top[0]
        yield fields, "  ".join(f"{label} {score:.0%}" for label, score in prediction.top)
