"""The results in plain words."""

from collections.abc import Iterator
from operator import itemgetter
from typing import Any, NamedTuple

from bridgelib.report.findings import CaptionFindings, ClassFindings

# Nats a token. Below this, the wrong image serves about as well as the right one.
_LEAST_IMAGE_EFFECT = 0.05
_FEW_PHOTOS = 2000  # At 1,600, a pretrained start is still far ahead.
_CLASSES_NAMED = 5
_ALARMING_FALL = 10  # in points. Zero-shot has some classes right only because it names them too often.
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
    answers = found.results["answers"]
    if answers and not answers["mostly_long"]:
        yield from _about_answers(answers)
    if found.results["items"]:
        yield from _about_captions(found)
    yield from _about_the_start(found)


def _about_captions(found: CaptionFindings) -> Iterator[Sentence]:
    metrics, intervals, systems = found.main["metrics"], found.main["intervals"], found.results["systems"]
    cost = f"The wrong image costs {_with_interval(found.main, 'wrong_image_cost', 2)} nats a token."
    if metrics["wrong_image_cost"] < _LEAST_IMAGE_EFFECT or intervals["wrong_image_cost"][0] <= 0:
        yield Sentence(
            "alarm",
            "The connector ignores its image, as far as these images can show.",
            f"{cost} Give it more images or more epochs.",
        )
    else:
        yield Sentence("good", "The connector uses its image.", cost)
    rivals = {"nearest_photo": "those copied from the nearest training photo", "untuned": "the untuned model's"}
    for name in (name for name in rivals if name in systems):
        tone, verb = _ranking(intervals["cider"], systems[name]["intervals"]["cider"])
        yield Sentence(
            tone,
            f"Its captions are {verb} {rivals[name]}.",
            f"CIDEr is {_with_interval(found.main, 'cider')} against {_with_interval(systems[name], 'cider')}, "
            f"on {len(found.results['items'])} {found.results['split']} items.",
        )
    if "right_figures" in metrics:
        yield Sentence(
            "plain", f"{metrics['right_figures']:.0f}% of its captions name the right colours and shapes.", ""
        )


def _about_answers(answers: dict[str, Any]) -> Iterator[Sentence]:
    ours, gains = _with_interval(answers, "accuracy"), answers["gains"]["intervals"]
    detail = (
        f"It gets {ours} percent right, and {_with_interval(answers, 'accuracy_wrong_image')} with the wrong image."
    )
    if gains["accuracy_wrong_image"][0] > 0:
        yield Sentence("good", "The image helps it to answer.", detail)
    else:
        lead = "The image adds nothing to its answers, as far as these questions can show."
        yield Sentence("alarm", lead, f"{detail} Give it more images, or a pretrained start.")
    tone, verb = _ranking(gains["blind_accuracy"], [0, 0])
    yield Sentence(
        tone,
        f"Its answers are {verb} a guess from the question alone.",
        f"That gets {_with_interval(answers, 'blind_accuracy')} percent right.",
    )
    if untuned := answers["others"].get("untuned"):
        tone, verb = _ranking(answers["intervals"]["accuracy"], untuned["intervals"]["accuracy"])
        detail = f"That gets {_with_interval(untuned, 'accuracy')} percent right."
        yield Sentence(tone, f"Its answers are {verb} the untuned model's.", detail)


def _about_the_start(found: CaptionFindings) -> Iterator[Sentence]:
    photos = sum(image.split == "train" for image in found.corpus.images)
    validations = [found.curves[name] for name in ("val_loss", "lora_val_loss") if name in found.curves]
    if found.spectra and photos < _FEW_PHOTOS and not found.corpus.notes["demo"]:
        yield Sentence(
            "plain",
            f"With {photos} training photos, a pretrained start will probably do better.",
            "If the texts are in English, try init=smolvlm-256m.",
        )
    if not found.spectra and validations and all(min(own, key=itemgetter(1))[0] == 0 for own in validations):
        yield Sentence(
            "alarm",
            "Tuning made the model worse, so the bundle holds the untuned one.",
            "No epoch lowered the val loss. Lower lora.lr or train.lr, or check the training texts.",
        )


def class_verdict(found: ClassFindings) -> Iterator[Sentence]:
    results = found.results
    tone, verb = _ranking(results["intervals"]["accuracy"], results["intervals"]["zero_shot_accuracy"])
    yield Sentence(
        tone,
        f"The classifier is {verb} zero-shot.",
        f"With up to {results['shots']} shots a class, accuracy is {_with_interval(results, 'accuracy')} "
        f"against {_with_interval(results, 'zero_shot_accuracy')} percent.",
    )
    yield from _fallen_classes(results["classes"])
    if suspects := results["mislabelled"]:
        yield Sentence("plain", f"Shots that look mislabelled: {len(suspects):,}.", "They are listed under Classes.")
    shots = list(results["methods"]["adapter"]["by_shots"])[-1]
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


def _fallen_classes(classes: list[dict[str, Any]]) -> Iterator[Sentence]:
    def fall(own: dict[str, Any]) -> float:
        return own["zero_shot_accuracy"] - own["accuracy"] if own["images"] else 0

    if fallen := sorted((own for own in classes if fall(own) > 0), key=fall, reverse=True):
        named = "; ".join(
            f"{own['name']}, from {own['zero_shot_accuracy']:.0f}% to {own['accuracy']:.0f}% of {own['images']} images"
            for own in fallen[:_CLASSES_NAMED]
        )
        yield Sentence(
            "alarm" if fall(fallen[0]) > _ALARMING_FALL else "plain",
            f"{len(fallen):,} {'class' if len(fallen) == 1 else 'classes'} fell below zero-shot.",
            f"{named}. Check the labels of their shots, or add more.",
        )


def _ranking(ours: list[float], theirs: list[float]) -> tuple[str, str]:
    if ours[0] > theirs[1]:
        return "good", "better than"
    return ("alarm", "worse than") if ours[1] < theirs[0] else ("plain", "not clearly different from")


def _with_interval(system: dict[str, Any], key: str, decimals: int = 1) -> str:
    low, high = system["intervals"][key]
    return f"{system['metrics'][key]:.{decimals}f} ({low:.{decimals}f} to {high:.{decimals}f})"
