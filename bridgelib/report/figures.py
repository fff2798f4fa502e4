"""Charts and thumbnails, as data URLs. Users' text stays out of charts: matplotlib cannot set every script."""

import base64
import io
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bridgelib.captioning.statistics.spectrum import Spectrum
from bridgelib.core.images import load_image

_MOST_POINTS = 200


def thumbnail(path: Path, side: int) -> str:
    image, content = load_image(path, least_side=side), io.BytesIO()
    scale = side / max(image.size)
    image.resize((max(1, round(image.width * scale)), max(1, round(image.height * scale)))).save(
        content, "JPEG", quality=80
    )
    return _data_url("image/jpeg", content)


def loss_chart(curves: dict[str, list[tuple[int, float]]], unit: str) -> str:
    axes = _axes("step", unit)
    for label, points in curves.items():
        steps, losses = np.array(
            [part.mean(0) for part in np.array_split(np.array(points), min(len(points), _MOST_POINTS))]
        ).T
        axes.plot(steps, losses, label=label, marker="o" if len(points) < 20 else None)
    return _finished(axes)


def spectrum_chart(vision: Spectrum, language: Spectrum) -> str:
    axes = _axes("principal axis", "standard deviation")
    for label, spectrum in (("patches", vision), ("words", language)):
        axes.semilogy(np.arange(len(spectrum.deviations)) + 1, spectrum.deviations, label=label)
    return _finished(axes)


def shots_chart(methods: dict[str, Any]) -> str:
    axes = _axes("shots a class", "accuracy, %")
    for name, method in methods.items():
        shots = list(map(int, method["by_shots"]))
        axes.plot(
            shots,
            [score["mean"] for score in method["by_shots"].values()],
            marker="o",
            label=method["title"],
            **_emphasis(name),
        )
    axes.set_xscale("log", base=2)
    axes.set_xticks(shots, list(map(str, shots)))
    return _finished(axes, outside=True)


def transfer_chart(methods: dict[str, Any]) -> str:
    axes = _axes("base classes, %", "new classes, %")
    for name, method in methods.items():
        axes.plot(
            method["transfer"]["base"]["mean"],
            method["transfer"]["new"]["mean"],
            "o",
            label=method["title"],
            **_emphasis(name, 2),
        )
    return _finished(axes, outside=True)


def reliability_chart(curves: dict[str, list[dict[str, float]]]) -> str:
    """A dot for each bin of score. Its area is its share of the images."""
    axes = _axes("score, %", "accuracy, %")
    axes.plot([0, 100], [0, 100], color="grey", linewidth=1, linestyle="--")
    for label, bins in curves.items():
        scores, accuracies, images = np.array([[own["score"], own["accuracy"], own["images"]] for own in bins]).T
        axes.scatter(scores, accuracies, 8 + 200 * images / images.sum(), alpha=0.7, label=label)
    return _finished(axes, outside=True)


def _emphasis(name: str, size: float = 1) -> dict[str, Any]:
    return (
        {"linewidth": 2.6, "markersize": 5 * size, "zorder": 3}
        if name == "adapter"
        else {"linewidth": 1, "markersize": 3.5 * size}
    )


def _axes(across: str, up: str) -> Axes:
    axes = Figure(figsize=(4.8, 3.2)).subplots()
    axes.set(xlabel=across, ylabel=up)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return axes


def _finished(axes: Axes, *, outside: bool = False) -> str:
    place: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.2), "ncols": 2} if outside else {}
    axes.legend(frameon=False, fontsize=9, **place)
    content, figure = io.BytesIO(), axes.get_figure(root=True)
    assert figure
    with matplotlib.rc_context(
        {"svg.hashsalt": "bridgelib"}
    ):  # Without a salt or with a date, each run's bytes differ.
        figure.savefig(content, format="svg", bbox_inches="tight", metadata={"Date": None})
    return _data_url("image/svg+xml", content)


def _data_url(kind: str, content: io.BytesIO) -> str:
    return f"data:{kind};base64,{base64.b64encode(content.getvalue()).decode()}"
