"""The results in plain words."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from bridgelib.report.findings import CaptionFindings, ClassFindings

# Nats a token. Below this, the wrong image serves about as well as the right one.
_LEAST_IMAGE_EFFECT = 0.05
_ASPECTS = {
    "base": "on base classes",
    "new": "on new classes",
    "joint_harmonic_mean": "with base and new classes mixed",
}


class Sentence(NamedTuple):
    tone: str  # good, plain or alarm
    lead: str
    detail: str


def caption_verdict(found: CaptionFindings) -> Iterator[Sentence]:
    metrics, intervals = found.main["metrics"], found.main["intervals"]
    nearest = found.results["systems"]["nearest_photo"]
    cost = f"The wrong image costs {_with_interval(found.main, 'wrong_image_cost', 2)} nats a token."
    if metrics["wrong_image_cost"] < _LEAST_IMAGE_EFFECT or intervals["wrong_image_cost"][0] <= 0:
        yield Sentence(
            "alarm",
            "The connector ignores its image, as far as these images can show.",
            f"{cost} Give it more images or more epochs.",
        )
    else:
        yield Sentence("good", "The connector uses its image.", cost)
    tone, verb = _ranking(intervals["cider"], nearest["intervals"]["cider"])
    yield Sentence(
        tone,
        f"Its captions are {verb} those copied from the nearest training photo.",
        f"CIDEr is {_with_interval(found.main, 'cider')} against {_with_interval(nearest, 'cider')}, "
        f"on {len(found.results['items'])} {found.results['split']} items.",
    )
    if "right_figures" in metrics:
        yield Sentence(
            "plain", f"{metrics['right_figures']:.0f}% of its captions name the right colours and shapes.", ""
        )


def class_verdict(found: ClassFindings) -> Iterator[Sentence]:
    results = found.results
    tone, verb = _ranking(results["intervals"]["accuracy"], results["intervals"]["zero_shot_accuracy"])
    yield Sentence(
        tone,
        f"The adapter is {verb} zero-shot.",
        f"With up to {results['shots']} shots a class, accuracy is {_with_interval(results, 'accuracy')} "
        f"against {_with_interval(results, 'zero_shot_accuracy')} percent.",
    )
    shots = str(results["shots"])
    scores = {
        name: {"all": method["by_shots"][shots]} | method["transfer"] for name, method in results["methods"].items()
    }
    for key, aspect in ({"all": "where every class has shots"} | _ASPECTS).items():
        if means := {name: own[key]["mean"] for name, own in scores.items() if key in own}:
            best = max(means, key=lambda name: means[name])
            if means[best] > means["adapter"] + 1:
                title = results["methods"][best]["title"]
                yield Sentence(
                    "plain",
                    f"{title} does better {aspect}.",
                    f"It scores {means[best]:.1f} against {means['adapter']:.1f}, as a mean over seeds.",
                )


def _ranking(ours: list[float], theirs: list[float]) -> tuple[str, str]:
    if ours[0] > theirs[1]:
        return "good", "better than"
    return ("alarm", "worse than") if ours[1] < theirs[0] else ("plain", "not clearly different from")


def _with_interval(system: dict[str, Any], key: str, decimals: int = 1) -> str:
    low, high = system["intervals"][key]
    return f"{system['metrics'][key]:.{decimals}f} ({low:.{decimals}f} to {high:.{decimals}f})"
