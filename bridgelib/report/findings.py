"""All that an experiment found, and its forms for DVC."""

import csv
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bridgelib.backbones.pinning import Backbone
from bridgelib.captioning.statistics.spectrum import Spectrum
from bridgelib.core.errors import BridgeError
from bridgelib.data.corpus import Corpus
from bridgelib.report.metrics import METRICS

_DECIMALS = 4


@dataclass(frozen=True)
class ClassFindings:
    corpus: Corpus
    images: Path  # the folder that the corpus's file names start from
    results: dict[str, Any]

    @property
    def scored(self) -> int:
        return sum(one["images"] for one in self.results["classes"])


@dataclass(frozen=True)
class CaptionFindings:
    corpus: Corpus
    images: Path
    results: dict[str, Any]
    curves: dict[str, list[tuple[int, float]]]
    spectra: tuple[Spectrum, Spectrum] | None  # of the patch tokens and the embeddings, if the start was fresh

    @property
    def main(self) -> dict[str, Any]:
        """The metrics and intervals of the token mode that the bundle uses."""
        return dict(self.results["systems"][self.results["mode"]])


@dataclass(frozen=True)
class Findings:
    captions: CaptionFindings | None
    classes: ClassFindings | None
    backbones: dict[str, Backbone]
    params: dict[str, Any]
    # For a bundle that was scored on new data: the files that it was trained on, and how each was known.
    trained_on: dict[str, str] | None = None

    def metrics(self) -> dict[str, Any]:
        found = {}
        if self.captions:
            systems, mode = self.captions.results["systems"], self.captions.results["mode"]
            others = {name: _rounded(system["metrics"]) for name, system in systems.items() if name != mode}
            count = {"scored": len(items)} if (items := self.captions.results["items"]) else {}
            found["captions"] = _rounded(systems[mode]["metrics"]) | count | others
            if answers := self.captions.results["answers"]:
                others = {name: _rounded(system["metrics"]) for name, system in answers["others"].items()}
                found["answers"] = _rounded(answers["metrics"]) | {"scored": len(answers["items"])} | others
        if self.classes:
            found["adapter"] = _rounded(self.classes.results["metrics"]) | {"scored": self.classes.scored}
        return found

    def write_plots(self, folder: Path) -> None:
        curves = self.captions.curves if self.captions else {}
        methods = self.classes.results["methods"].values() if self.classes else ()
        tables = {
            "train_loss": [("step", "loss"), *curves.get("train_loss", curves.get("lora_loss", ()))],
            "val_loss": [("step", "loss"), *curves.get("val_loss", curves.get("lora_val_loss", ()))],
            "accuracy": [
                ("shots", "accuracy"),
                *(
                    (shots, score["mean"])
                    for method in list(methods)[:1]
                    for shots, score in method["by_shots"].items()
                ),
            ],
        }
        folder.mkdir(parents=True, exist_ok=True)
        for name, rows in tables.items():
            with (folder / f"{name}.csv").open("w", newline="") as file:
                csv.writer(file, lineterminator="\n").writerows(rows)


def _rounded(metrics: dict[str, float]) -> dict[str, Any]:
    if undeclared := metrics.keys() - METRICS.keys():
        raise BridgeError(f"The metric {min(undeclared)} has no tolerance. Declare it in bridgelib/report/metrics.py.")
    return {name: round(value, _DECIMALS) for name, value in metrics.items()}
