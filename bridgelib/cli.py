"""The `bridgelib` command. Each subcommand imports what it needs, so that `--help` is instant."""

import argparse
import io
import os
import shlex
import shutil
import sys
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path

from bridgelib.core.errors import BridgeError
from bridgelib.core.output import print_error
from bridgelib.core.program import INTERRUPTED, importing_quickly, run_and_leave, start_quickly, stop_quietly
from bridgelib.core.settings import PRECISIONS


def program() -> None:
    run_and_leave(main)


def main(arguments: Sequence[str] | None = None) -> int:
    options, rest = (parser := _parser()).parse_known_args(arguments)
    if "settings" in options:  # argparse takes only one run of free arguments, and options may stand among them.
        options.settings, rest = options.settings + rest, []
    if rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    start_quickly()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        return int(options.run(options) or 0)
    except BrokenPipeError:  # as when piped into `head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (BridgeError, OSError) as error:
        print_error(error)
        return 1
    except KeyboardInterrupt:
        return INTERRUPTED


class _Version(argparse.Action):
    """argparse's own would look the version up for every command."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"bridgelib {version('bridgelib')}")
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="bridgelib", description="Small trainable bridges on frozen models.")
    parser.add_argument("--version", action=_Version, nargs=0, help="show the installed version")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(
        name: str, summary: str, run: Callable[[argparse.Namespace], int | None], *, bundle: bool = True
    ) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary)
        command.set_defaults(run=run)
        if bundle:
            command.add_argument("--model", required=True, type=Path, metavar="DIR", help="the bundle's folder")
        return command

    def over_images(name: str, summary: str) -> argparse.ArgumentParser:
        command = add(name, summary, _answer)
        command.add_argument("images", nargs="+", type=Path, metavar="IMAGE_OR_FOLDER")
        return running(printing_rows(command))

    def printing_rows(command: argparse.ArgumentParser) -> argparse.ArgumentParser:
        form = command.add_mutually_exclusive_group()
        form.add_argument("--json", action="store_true", help="print every row, as one JSON object a line")
        form.add_argument("--csv", action="store_true", help="print every row, as a table for a spreadsheet")
        return command

    def running(command: argparse.ArgumentParser) -> argparse.ArgumentParser:
        command.add_argument("--device", default="auto", choices=["auto", "cpu", "cuda", "mps"])
        command.add_argument("--precision", default="auto", choices=PRECISIONS)
        return command

    def over_data(command: argparse.ArgumentParser) -> argparse.ArgumentParser:
        source = command.add_mutually_exclusive_group(required=True)
        source.add_argument("--captions", type=Path, metavar="PATH", help="your caption file or folder")
        source.add_argument("--classes", type=Path, metavar="PATH", help="your class folders or table")
        command.add_argument("settings", nargs="*", metavar="data.KEY=VALUE", help="as in params.yaml")
        return command

    init = add("init", "Start a pipeline project.", _init, bundle=False)
    init.add_argument("folder", type=Path, metavar="DIR")
    init.add_argument("--captions", type=Path, metavar="PATH", help="your caption file or folder")
    init.add_argument("--images", type=Path, metavar="PATH", help="their images, if they are not beside it")
    init.add_argument("--classes", type=Path, metavar="PATH", help="your class folders or table")

    add("upgrade", "Bring this project's files to the installed release.", _upgrade, bundle=False)

    inspect = over_data(add("inspect", "Show how the pipeline would read and split your data.", _inspect, bundle=False))
    printing_rows(inspect)

    evaluate = running(over_data(add("evaluate", "Score a bundle on labelled images.", _evaluate)))
    evaluate.add_argument("--json", action="store_true", help="print one JSON object, shaped like metrics.json")
    evaluate.add_argument("--report", type=Path, metavar="FILE", help="also write the HTML report there")

    stage = add("stage", "Run one stage of this project, without DVC.", _stage, bundle=False)
    stage.add_argument("name", metavar="STAGE")
    stage.add_argument("arguments", nargs=argparse.REMAINDER, metavar="KEY=VALUE", help="Hydra's overrides and options")

    add("follow", "On a further machine, join the next stage that the first one starts.", _follow, bundle=False)

    verify = add(
        "verify", "Rebuild this project from nothing, and compare with its recorded run.", _verify, bundle=False
    )
    verify.add_argument("--no-rebuild", action="store_true", help="only look for a stale lock or failed experiments")
    verify.add_argument("--nats", type=float, help="how far a loss may move on another machine; by default 0.05")
    verify.add_argument("--points", type=float, help="and a score; by default 80 / sqrt(images scored)")

    caption = over_images("caption", "Caption images.")
    caption.add_argument("--prompt", help="a question, in place of the bundle's prompt")
    ask = running(printing_rows(add("ask", "Answer a table of questions about images.", _ask)))
    ask.add_argument("table", type=Path, metavar="TABLE", help="with the columns image and question")
    ask.add_argument("--images", type=Path, metavar="DIR", help="the images, if they are not beside it")
    serve = running(add("serve", "Answer over HTTP: OpenAI's chat completions, or /v1/classify.", _serve))
    serve.add_argument("--host", default="127.0.0.1", help="the address to listen on; by default, this machine only")
    serve.add_argument("--port", type=int, default=8000, metavar="N", help="by default 8000; 0 takes a free one")
    serve.add_argument("--queue", type=int, metavar="N", help="the most requests under way; by default 64")
    for command in (caption, ask, serve):
        command.add_argument("--tokens", choices=["full", "low"], help="how many tokens an image takes")
        command.add_argument("--beams", type=int, help="1 is greedy")
        command.add_argument("--rerank", action=argparse.BooleanOptionalAction, help="better captions, more slowly")
        command.add_argument("--max-tokens", type=int, metavar="N", help="the most tokens in an answer")
        command.add_argument("--batch-size", type=int, metavar="N", help="images at once; fewer save memory")

    classify = over_images("classify", "Classify images.")
    classify.add_argument("--classes", metavar="A,B,C", help="the classes to choose among; they may be new")
    classify.add_argument("--top-k", type=int, default=1, metavar="K", help="show the K best classes")

    teach = add("add", "Give a classifier more photos of a class, or a new class.", _add)
    teach.add_argument("images", nargs="*", type=Path, metavar="IMAGE_OR_FOLDER", help="a new class may have none")
    teach.add_argument("--label", required=True, metavar="NAME", help="their class")
    teach.add_argument("--out", required=True, type=Path, metavar="DIR", help="where to write the new bundle")

    pack = add("pack", "Copy a bundle with the frozen weights that it needs, for an offline machine.", _pack)
    pack.add_argument("out", type=Path, metavar="OUT", help="a new folder")
    pack.add_argument(
        "--text-tower", action="store_true", help="keep the encoder's text tower, for new classes and --rerank"
    )

    export = add("export", "Write a captioner for transformers, or a classifier as one ONNX file.", _export)
    export.add_argument("out", type=Path, metavar="OUT", help="a new folder, or a new .onnx file")
    export.add_argument("--tokens", choices=["full", "low"], help="how many tokens an image takes")

    log = add("log", "Log a bundle as an MLflow model, and print its URI.", _log)
    log.add_argument("--name", help="register it under this name")
    for command in (caption, ask, serve, evaluate, log):
        command.add_argument("--trust-remote-code", action="store_true", help="let the language model run its own code")
    return parser


def _require_extra(extra: str, *packages: str) -> None:
    if missing := [package for package in packages if not find_spec(package)]:
        raise BridgeError(f"This needs {' and '.join(missing)}. Install bridgelib[{extra}].")


def _require_pipeline() -> None:
    _require_extra("pipeline", "dvc")


def _init(options: argparse.Namespace) -> None:
    _require_pipeline()
    from bridgelib.pipeline.scaffold import create_project

    data = {key: path for key in ("captions", "images", "classes") if (path := getattr(options, key))}
    notes = create_project(options.folder, data)
    steps, scripts = [f"cd {shlex.quote(str(options.folder))}", "dvc repro"], os.path.dirname(sys.executable)
    if shutil.which("python") != os.path.join(scripts, "python"):  # DVC runs the `python` that it finds on PATH.
        steps.insert(0, f'export PATH={shlex.quote(scripts)}:"$PATH"')
    print(
        *notes,
        "The project is ready, with its settings in params.yaml. Next:\n",
        *(f"  {step}" for step in steps),
        sep="\n",
    )


def _upgrade(options: argparse.Namespace) -> None:
    _require_pipeline()
    from bridgelib.pipeline.upgrade import upgrade

    print(*upgrade(Path.cwd()), sep="\n")


def _inspect(options: argparse.Namespace) -> None:
    from bridgelib.data.inspection import inspect

    task = "captions" if options.captions else "classes"
    for line in inspect(task, getattr(options, task), options.settings, as_json=options.json, as_csv=options.csv):
        print(line)


def _evaluate(options: argparse.Namespace) -> None:
    from bridgelib.pipeline.evaluate import run

    run(options)


def _stage(options: argparse.Namespace) -> None:
    stop_quietly()
    _require_pipeline()
    from bridgelib.pipeline.program import run_stage

    run_stage(options.name, options.arguments)


def _follow(options: argparse.Namespace) -> None:
    stop_quietly()
    _require_pipeline()
    from bridgelib.pipeline import launch
    from bridgelib.pipeline.params import checked_params
    from bridgelib.pipeline.program import run_stage

    if launch.machines() > 1 and not launch.is_rank():
        launch.run(["follow"], checked_params().runtime.processes)
    elif launch.is_rank() and (task := launch.meet([])):
        run_stage(task[0], task[1:])
    else:
        raise BridgeError("No machine has started a stage. Set PET_NNODES here, and for `dvc repro` on the first.")


def _verify(options: argparse.Namespace) -> None:
    _require_pipeline()
    from bridgelib.pipeline.verify import verify
    from bridgelib.report.metrics import Tolerances

    given = {key: value for key in ("nats", "points") if (value := getattr(options, key)) is not None}
    print(verify(Path.cwd(), Tolerances(**given), rebuild=not options.no_rebuild))


def _answer(options: argparse.Namespace) -> int:
    with importing_quickly():
        from bridgelib.inference.printing import print_answers

    return print_answers(options)


def _ask(options: argparse.Namespace) -> int:
    from bridgelib.inference.asking import print_table

    return print_table(options)


def _add(options: argparse.Namespace) -> None:
    from bridgelib.inference.classifier import Classifier

    Classifier.load(options.model).add(options.label, options.images).save(options.out)


def _serve(options: argparse.Namespace) -> None:
    _require_extra("serve", "fastapi", "uvicorn")
    from bridgelib.inference.serving.program import serve

    serve(options)


def _pack(options: argparse.Namespace) -> None:
    from bridgelib.inference.packing import pack_bundle

    pack_bundle(options.model, options.out, text_tower=options.text_tower)


def _export(options: argparse.Namespace) -> None:
    from bridgelib.inference.bundle import CAPTIONER, kind_of

    if kind_of(options.model) == CAPTIONER:
        from bridgelib.inference.export.folder import export_captioner

        export_captioner(options.model, options.out, low=None if options.tokens is None else options.tokens == "low")
    else:
        _require_extra("onnx", "onnxscript", "onnxruntime")
        from bridgelib.inference.export.onnx_file import export_classifier

        export_classifier(options.model, options.out)


def _log(options: argparse.Namespace) -> None:
    from bridgelib.inference.export.pyfunc import log_bundle

    tags = {}
    if find_spec("dvc"):
        from bridgelib.pipeline.tracking import circumstances

        tags = circumstances()
    print(log_bundle(options.model, options.name, tags, trust_remote_code=options.trust_remote_code))
