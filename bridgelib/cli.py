"""The `bridgelib` command. It imports a model only once the arguments are known to be good."""

import argparse
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import tee
from pathlib import Path
from typing import Any

from bridgelib.basics.errors import BridgeError
from bridgelib.basics.startup import start_quickly

Answers = Callable[
    [Iterable[Path]], Iterable[tuple[dict[str, Any], str]]
]  # each image's JSON fields, and its line of text


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    start_quickly()
    try:
        return int(options.run(options))
    except BrokenPipeError:  # as when piped into `head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (BridgeError, OSError) as error:
        print(f"bridgelib: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="bridgelib", description="Use the bridges that the pipeline trains.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def over_images(
        name: str, summary: str, answers: Callable[[argparse.Namespace], Answers]
    ) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary)
        command.add_argument("images", nargs="+", type=Path, metavar="IMAGE_OR_FOLDER")
        command.add_argument("--model", required=True, type=Path, metavar="DIR", help="the bundle's folder")
        command.add_argument("--json", action="store_true", help="print one JSON object a line")
        command.add_argument("--device", default="auto", choices=["auto", "cpu", "cuda", "mps"])
        command.add_argument("--precision", default="auto", choices=["auto", "bf16", "fp32"])
        command.set_defaults(run=_answer_each, answers=answers)
        return command

    caption = over_images("caption", "Caption images.", _captions)
    caption.add_argument("--prompt", help="a question, in place of the bundle's prompt")
    caption.add_argument("--tokens", choices=["full", "low"], help="how many tokens an image takes")
    caption.add_argument("--beams", type=int, help="1 is greedy")
    caption.add_argument("--trust-remote-code", action="store_true", help="let the language model run its own code")

    classify = over_images("classify", "Classify images.", _classes)
    classify.add_argument("--classes", metavar="A,B,C", help="the classes to choose among; they may be new")
    classify.add_argument("--top-k", type=int, default=1, metavar="K", help="show the K best classes")
    return parser


def _captions(options: argparse.Namespace) -> Answers:
    from bridgelib import Captioner

    captioner = Captioner.load(
        options.model, device=options.device, precision=options.precision, trust_remote_code=options.trust_remote_code
    )
    low = options.tokens and options.tokens == "low"
    return lambda images: (
        ({"caption": text}, text)
        for text in captioner.stream(images, prompt=options.prompt, low=low, beams=options.beams)
    )


def _classes(options: argparse.Namespace) -> Answers:
    from bridgelib import Classifier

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


def _answer_each(options: argparse.Namespace) -> int:
    """An unreadable image is named on stderr and makes the exit code 1. The others are still answered."""
    from bridgelib.basics.progress import progress
    from bridgelib.images import UnreadableImage, load_image
    from bridgelib.inference.inputs import each_image

    if missing := [str(path) for path in options.images if not path.exists()]:
        raise BridgeError(f"{', '.join(missing)}: no such file or folder.")
    if not (paths := [Path(str(path)) for path in each_image(options.images)]):
        raise BridgeError(f"There are no images in {', '.join(map(str, options.images))}.")
    from bridgelib.compute.runtime import RuntimeSettings, take_over_process

    take_over_process(RuntimeSettings(options.device, options.precision))
    answers, width = options.answers(options), max(len(str(path)) for path in paths)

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
