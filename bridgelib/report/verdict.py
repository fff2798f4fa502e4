"""The results in plain words. A bad result comes with its next step."""

from collections.abc import Iterator
from operator import itemgetter
from typing import Any, NamedTuple

from bridgelib.report.findings import CaptionFindings, ClassFindings, Findings

# Nats a token. Below this, the wrong image serves about as well as the right one.
_LEAST_IMAGE_EFFECT = 0.05
_FEW_PHOTOS = 2000  # At 1,600, a pretrained start is still far ahead.
_CLASSES_NAMED = 5
_ALARMING_FALL = 10  # in points. Zero-shot has some classes right only because it names them too often.
_WEAK_ACCURACY, _HIGH_ACCURACY, _LEAST_IMAGES_OF_A_CLASS = 50, 95, 5
# In percent. Among fewer images, chance alone can pass these limits.
_MOST_CALIBRATION_ERROR, _MOST_FLAGGED, _LEAST_IMAGES = 15, 20, 50
_ASPECTS = {
    "all": "where every class has shots",
    "base": "on base classes",
    "new": "on new classes",
    "joint_harmonic_mean": "with base and new classes mixed",
}
_CHECK_PAIRS = "Check with `bridgelib inspect` that each text belongs to its image."
_AFTER_TUNING = "Train on more images, and check that their texts follow one style."


class Sentence(NamedTuple):
    tone: str  # good, plain or alarm
    lead: str
    detail: str

    def __str__(self) -> str:
        return f"{self.lead} {self.detail}".strip()


def verdict(findings: Findings) -> list[Sentence]:
    """The alarms come first."""
    sentences = [
        *(caption_verdict(findings.captions) if findings.captions else ()),
        *(class_verdict(findings.classes) if findings.classes else ()),
    ]
    return sorted(sentences, key=lambda sentence: sentence.tone != "alarm")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("es" if noun.endswith("s") else "s") * (count != 1)


def interval(low: float, high: float, decimals: int = 1) -> str:
    """Empty where resampling shows no spread, as with one image. That would claim a certainty that is not there."""
    ends = f"{low:.{decimals}f}", f"{high:.{decimals}f}"
    return f"({ends[0]} to {ends[1]})" * (ends[0] != ends[1])


def caption_verdict(found: CaptionFindings) -> Iterator[Sentence]:
    answers = found.results["answers"]
    if answers and not answers["mostly_long"]:
        yield from _about_answers(answers, _more_training(found))
    if found.results["items"]:
        yield from _about_the_image(found)
        yield from _about_captions(found)
    yield from _about_the_start(found)


def _more_training(found: CaptionFindings) -> str:
    pretrained = ", or start from a pretrained model with init=smolvlm-256m" * bool(found.spectra)
    return f"Train on more images of this kind, or for more epochs{pretrained}."


def _about_the_image(found: CaptionFindings) -> Iterator[Sentence]:
    metrics, intervals = found.main["metrics"], found.main["intervals"]
    if "wrong_image_cost" not in metrics:
        return
    right, wrong = f"{metrics['val_loss']:.2f}", f"{metrics['val_loss_wrong_image']:.2f}"
    if metrics["wrong_image_cost"] < _LEAST_IMAGE_EFFECT or intervals["wrong_image_cost"][0] <= 0:
        yield Sentence(
            "alarm",
            "The model ignores the image, as far as these images can show.",
            f"Its loss is {right} with the right image and {wrong} with another. {_CHECK_PAIRS} "
            + _more_training(found),
        )
    else:
        detail = f"Shown another one, its loss rises from {right} to {wrong}."
        yield Sentence("good", "The model uses the image.", detail)


def _about_captions(found: CaptionFindings) -> Iterator[Sentence]:
    ours, systems = found.main, found.results["systems"]
    scope = f"on {counted(len(found.results['items']), 'caption')}"
    rivals = {
        "nearest_photo": ("those copied from the most similar training photo", _more_training(found)),
        "untuned": ("the untuned model's", _AFTER_TUNING),
    }
    scored = [name for name in rivals if "cider" in systems.get(name, {}).get("metrics", {})]
    for name in scored:
        (rival, advice), theirs = rivals[name], systems[name]
        tone, verb = _ranking(ours["intervals"]["cider"], theirs["intervals"]["cider"])
        detail = f"CIDEr is {_score(ours, 'cider')} {scope}, against {_score(theirs, 'cider')}{_sample(theirs)}."
        yield Sentence(tone, f"Its captions are {verb} {rival}.", _advised(detail, tone, advice))
    if not scored and "cider" in ours["metrics"]:
        detail = "To judge that, score another model on the same images."
        yield Sentence("plain", f"Its CIDEr is {_score(ours, 'cider')}, {scope}.", detail)
    if (right := ours["metrics"].get("right_figures")) is not None:
        yield Sentence("plain", f"{right:.0f}% of its captions name the right colours and shapes.", "")


def _about_answers(answers: dict[str, Any], more_training: str) -> Iterator[Sentence]:
    right, gains = f"It gets {_percent(answers, 'accuracy')} of the answers right", answers["gains"]["intervals"]
    if "accuracy_wrong_image" not in answers["metrics"]:
        yield Sentence("plain", f"{right}.", "")
        return
    detail = f"{right}, and {_percent(answers, 'accuracy_wrong_image')} when it is shown another image."
    if gains["accuracy_wrong_image"][0] > 0:
        yield Sentence("good", "The image helps the model to answer.", detail)
    else:
        lead = "The image adds nothing to its answers, as far as these questions can show."
        yield Sentence("alarm", lead, f"{detail} {_CHECK_PAIRS} {more_training}")
    tone, verb = _ranking(gains["blind_accuracy"], [0, 0])
    detail = f"Such a guess gets {_percent(answers, 'blind_accuracy')} right."
    advice = f'The table "By question" in the report shows where the image helps. {more_training}'
    yield Sentence(tone, f"Its answers are {verb} a guess from the question alone.", _advised(detail, tone, advice))
    if untuned := answers["others"].get("untuned"):
        tone, verb = _ranking(answers["intervals"]["accuracy"], untuned["intervals"]["accuracy"])
        detail = f"That model gets {_percent(untuned, 'accuracy')} right{_sample(untuned)}."
        yield Sentence(tone, f"Its answers are {verb} the untuned model's.", _advised(detail, tone, _AFTER_TUNING))


def _about_the_start(found: CaptionFindings) -> Iterator[Sentence]:
    photos = sum(image.split == "train" for image in found.corpus.images)
    validations = [found.curves[name] for name in ("val_loss", "lora_val_loss") if name in found.curves]
    if found.spectra and photos < _FEW_PHOTOS and not found.corpus.notes["demo"]:
        yield Sentence(
            "plain",
            f"With {photos:,} training photos, a pretrained model will probably do better.",
            "If the texts are in English, try init=smolvlm-256m.",
        )
    if not found.spectra and validations and all(min(own, key=itemgetter(1))[0] == 0 for own in validations):
        yield Sentence(
            "alarm",
            "Tuning made the model worse, so the bundle holds the untuned one.",
            f"No epoch lowered the val loss. Lower lora.lr or train.lr. {_CHECK_PAIRS}",
        )


def class_verdict(found: ClassFindings) -> Iterator[Sentence]:
    results = found.results
    tone, verb = _ranking(results["intervals"]["accuracy"], results["intervals"]["zero_shot_accuracy"])
    shots = f" It learned from up to {counted(results['shots'], 'shot')} a class." if results["shots"] else ""
    detail = (
        f"It gets {_percent(results, 'accuracy')} of {counted(found.scored, 'image')} right, and zero-shot gets "
        f"{_percent(results, 'zero_shot_accuracy')}.{shots}"
    )
    if tone == "alarm" or results["metrics"]["accuracy"] < _HIGH_ACCURACY:
        detail = _advised(detail, tone, "Check the labels, and give it more labelled images like these.")
    yield Sentence(tone, f"The classifier is {verb} zero-shot.", detail)
    yield from _fallen_classes(results["classes"])
    yield from _weak_classes(results["classes"])
    if found.scored >= _LEAST_IMAGES:
        yield from _about_trust(results["metrics"])
    if suspects := results.get("mislabelled"):
        lead = f"{counted(len(suspects), 'shot')} may be mislabelled."
        yield Sentence("plain", lead, "Look at the list under Classes, correct any wrong label, and train again.")
    if methods := results.get("methods"):
        yield from _better_methods(methods)


def _fallen_classes(classes: list[dict[str, Any]]) -> Iterator[Sentence]:
    def fall(own: dict[str, Any]) -> float:
        return own["zero_shot_accuracy"] - own["accuracy"] if own["images"] else 0

    if fallen := sorted((own for own in classes if fall(own) > 0), key=fall, reverse=True):
        named = "; ".join(
            f"{own['name']}, from {own['zero_shot_accuracy']:.0f}% to {_of_images(own)}"
            for own in fallen[:_CLASSES_NAMED]
        )
        yield Sentence(
            "alarm" if fall(fallen[0]) > _ALARMING_FALL else "plain",
            f"{counted(len(fallen), 'class')} fell below zero-shot.",
            f"{named}. Check the labels of their shots, or add more.",
        )


def _weak_classes(classes: list[dict[str, Any]]) -> Iterator[Sentence]:
    """But for those that fell, which are named already."""
    judged = (own for own in classes if own["images"] >= _LEAST_IMAGES_OF_A_CLASS)
    if weak := [own for own in judged if own["zero_shot_accuracy"] <= own["accuracy"] < _WEAK_ACCURACY]:
        weakest = sorted(weak, key=itemgetter("accuracy"))[:_CLASSES_NAMED]
        yield Sentence(
            "alarm",
            f"It gets most images of {counted(len(weak), 'class')} wrong.",
            "; ".join(f"{own['name']}, right on {_of_images(own)}" for own in weakest)
            + ". Add labelled images of them, or merge classes that look alike.",
        )


def _about_trust(metrics: dict[str, float]) -> Iterator[Sentence]:
    if (flagged := metrics.get("unlike_any_shot", 0)) > _MOST_FLAGGED:
        yield Sentence(
            "alarm",
            "These images differ from the ones that it was trained on.",
            f"{flagged:.0f}% are flagged as unlike any shot, where 5% is usual. Label more images like them, and "
            "teach it those with `bridgelib add`.",
        )
    if (error := metrics["calibration_error"]) > _MOST_CALIBRATION_ERROR:
        yield Sentence(
            "plain",
            "Its confidence is a poor guide on these images.",
            f"The score of an answer is off by {error:.0f} points on average. Add more labelled images before you "
            "put a threshold on it.",
        )


def _better_methods(methods: dict[str, Any]) -> Iterator[Sentence]:
    shots = list(methods["adapter"]["by_shots"])[-1]
    scores = {name: {"all": method["by_shots"][shots]} | method["transfer"] for name, method in methods.items()}
    for key, aspect in _ASPECTS.items():
        if means := {name: own[key]["mean"] for name, own in scores.items() if key in own}:
            best = max(means, key=lambda name: means[name])
            if (gap := means[best] - means["adapter"]) > 1:
                if gap < max(scores[name][key]["margin"] for name in (best, "adapter")):
                    advice = "That gap may be chance. Raise comparison.seeds to find out."
                elif best == "without_pool":
                    advice = "Check that the unlabelled images show these classes, or train without them."
                else:
                    advice = "If that case is yours, add labelled images of the classes that matter most."
                detail = f"It scores {means[best]:.1f}% against this classifier's {means['adapter']:.1f}%. {advice}"
                yield Sentence("plain", f"{methods[best]['title']} does better {aspect}.", detail)


def _ranking(ours: list[float], theirs: list[float]) -> tuple[str, str]:
    if ours[0] > theirs[1]:
        return "good", "better than"
    return ("alarm", "worse than") if ours[1] < theirs[0] else ("plain", "not clearly different from")


def _advised(detail: str, tone: str, advice: str) -> str:
    return detail if tone == "good" else f"{detail} {advice}"


def _sample(system: dict[str, Any]) -> str:
    return f" on a sample of {counted(system['images'], 'image')}" if "images" in system else ""


def _of_images(own: dict[str, Any]) -> str:
    return f"{own['accuracy']:.0f}% of {counted(own['images'], 'image')}"


def _score(system: dict[str, Any], key: str, unit: str = "") -> str:
    return f"{system['metrics'][key]:.1f}{unit} {interval(*system['intervals'][key])}".strip()


def _percent(system: dict[str, Any], key: str) -> str:
    return _score(system, key, "%")
