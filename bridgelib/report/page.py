"""The report: one HTML page that needs no network."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from itertools import islice
from pathlib import Path, PurePath
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from bridgelib.core.formats import write_bytes
from bridgelib.data.copies import about_copies
from bridgelib.report import figures
from bridgelib.report.findings import CaptionFindings, ClassFindings, Findings
from bridgelib.report.terms import Glossary
from bridgelib.report.verdict import Sentence, counted, interval, verdict

_EXAMPLES = 3
_WIDEST_MARGIN = 10  # in points. From a few draws, a wider interval says only that they disagree.
_SYSTEMS = {
    "full": "Full tokens",
    "low": "Low tokens",
    "untuned": "Untuned start",
    "nearest_photo": "Most similar training photo",
}


def write_page(findings: Findings, path: Path, cautions: Sequence[Sentence] = ()) -> None:
    tasks = {name: task for name, task in (("Captions", findings.captions), ("Classes", findings.classes)) if task}
    files = cache(lambda name: {image.hash: image.file for image in tasks[name].corpus.images})
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    templates.globals.update(
        figures=figures,
        about_copies=about_copies,
        new_terms=Glossary().first_used_in,
        around_commands=re.compile(r"`(bridgelib \w+)`").split,
        counted=counted,
        interval=interval,
        spread_over_draws=_spread_over_draws,
        file=lambda task, image: files(task)[image],
        thumbnail=lambda task, image, side: figures.thumbnail(tasks[task].images / files(task)[image], side),
    )
    page = templates.get_template("page.html").render(
        findings=findings,
        tasks=tasks,
        verdict=[*cautions, *verdict(findings)],
        examples=_examples(findings.captions) if findings.captions else {},
        answer_examples=_answer_examples(findings.captions) if findings.captions else {},
        systems=_SYSTEMS,
        counts={name: _counts(task) for name, task in tasks.items()},
        settings=_settings(findings.params),
        models={role: f"{_portable(model.id)} at {model.revision}" for role, model in findings.backbones.items()},
        versions={name: version(name) for name in ("torch", "transformers", "numpy", "pillow")},
    )
    write_bytes(path, page.encode())


def _spread_over_draws(score: dict[str, float]) -> str:
    mean, margin = score["mean"], score["margin"]
    return "varies widely" if margin > _WIDEST_MARGIN else interval(max(0, mean - margin), min(100, mean + margin))


def _examples(found: CaptionFindings) -> dict[str, list[dict[str, Any]]]:
    ranked = sorted(found.results["items"], key=lambda item: -item["cider"])
    if not (count := min(_EXAMPLES, len(ranked) // 3)):
        return {"All": ranked}
    middle = (len(ranked) - count) // 2
    return {"Best": ranked[:count], "Typical": ranked[middle : middle + count], "Worst": ranked[-count:]}


def _answer_examples(found: CaptionFindings) -> dict[str, list[dict[str, Any]]]:
    """A right and a wrong answer from each of the commonest groups of questions."""
    if not (answers := found.results["answers"]):
        return {}
    groups = [[answers["items"][place] for place in group["items"]] for group in answers["groups"]]

    def firsts(right: bool) -> list[dict[str, Any]]:
        shown: dict[str, dict[str, Any]] = {}  # by image, so that none comes twice
        for items in groups:
            fitting = (item for item in items if (item["accuracy"] > 50) == right and item["image"] not in shown)
            shown |= {item["image"]: item for item in islice(fitting, 1)}
        return list(shown.values())[: 2 * _EXAMPLES]

    return {"Right": firsts(True), "Wrong": firsts(False)}


def _counts(task: CaptionFindings | ClassFindings) -> dict[str, int]:
    return Counter(image.split for image in task.corpus.images) | Counter(texts=len(task.corpus.texts))


def _settings(params: dict[str, Any]) -> dict[str, str]:
    return {
        key: ", ".join(f"{name}={text}" for name, text in _settings(value).items())
        if isinstance(value, dict)
        else _portable(value)
        for key, value in params.items()
    }


def _portable(value: Any) -> str:
    """A report is passed around, so an absolute path is cut to its last part."""
    if isinstance(value, str) and re.match(r"[/~]", value):
        return f"…/{PurePath(value).name}"
    return "null" if value is None else str(value)
