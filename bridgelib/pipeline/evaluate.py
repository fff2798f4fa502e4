"""`bridgelib evaluate`: score a bundle on labelled images, with no project."""

import argparse
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from bridgelib.core.errors import BridgeError
from bridgelib.core.formats import json_bytes
from bridgelib.core.nested import flattened
from bridgelib.core.output import print_error, printable
from bridgelib.core.settings import RuntimeSettings
from bridgelib.data.inspection import settings_from
from bridgelib.inference.evaluation_data import EvaluationData, read_evaluation_data
from bridgelib.report.cautions import cautions
from bridgelib.report.findings import CaptionFindings, ClassFindings, Findings
from bridgelib.report.verdict import verdict

_TASKS = ("captions", "classes")


def run(options: argparse.Namespace) -> None:
    task = "captions" if options.captions else "classes"
    settings = settings_from([*options.settings, f"data.{task}={getattr(options, task).expanduser().absolute()}"])
    if options.report:
        _require_package("matplotlib", "--report")
        if options.report.is_dir():
            raise BridgeError(f"--report is {options.report}, a folder. Name a file, such as report.html.")
    with TemporaryDirectory(prefix="bridgelib-") as scratch:
        data = read_evaluation_data(options.model, task, settings, Path(scratch, "unpacked"))
        if any(row.question for row in data.corpus.texts):
            _require_package("sklearn", "Scoring questions")
        trained_on = data.fingerprints.find(data.corpus.images)
        warnings = list(cautions(data, trained_on))
        for sentence in warnings:
            print_error(f"warning: {printable(str(sentence))}")

        # These import torch, which a mistake in the data should not have to wait for.
        from bridgelib.core.runtime import take_over_process
        from bridgelib.inference.evaluation import score_bundle

        runtime = take_over_process(RuntimeSettings(options.device, options.precision))
        results, models = score_bundle(data, runtime, Path(scratch), trust_remote_code=options.trust_remote_code)
        given = {key: value for key, value in asdict(settings).items() if key == task or key not in _TASKS}
        params = {"model": str(options.model.absolute()), "data": given, "runtime": str(runtime)}
        findings = Findings(*_by_task(data, results), models, params, trained_on)
        print(json_bytes(findings.metrics()).decode() if options.json else _summary(findings), end="", flush=True)
        if options.report:
            from bridgelib.report.page import write_page

            write_page(findings, options.report, warnings)


def _require_package(name: str, purpose: str) -> None:
    if not find_spec(name):
        raise BridgeError(f"{purpose} needs the package {name}. Install bridgelib[pipeline].")


def _by_task(data: EvaluationData, results: dict[str, Any]) -> tuple[CaptionFindings | None, ClassFindings | None]:
    if data.task == "captions":
        return CaptionFindings(data.corpus, data.images, results, curves={}, spectra=None), None
    return None, ClassFindings(data.corpus, data.images, results)


def _summary(findings: Findings) -> str:
    metrics = flattened(findings.metrics())
    width = max(map(len, metrics))
    table = (f"{name:{width}}  {round(value, 2)}" for name, value in metrics.items())
    return "\n".join([*(printable(str(sentence)) for sentence in verdict(findings)), "", *table, ""])
