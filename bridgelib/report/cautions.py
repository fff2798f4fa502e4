"""What a reader must know before trusting a bundle's scores on new data."""

from collections.abc import Iterable, Iterator
from itertools import islice

from bridgelib.data.fingerprints import COPY
from bridgelib.inference.evaluation_data import EvaluationData
from bridgelib.report.verdict import Sentence, counted

_NAMED = 5
_FEW_IMAGES = 30


def cautions(data: EvaluationData, trained_on: dict[str, str]) -> Iterator[Sentence]:
    """`trained_on` is what the bundle's fingerprints find among the images."""
    images = len(data.corpus.images)
    if trained_on:
        copies = sum(how == COPY for how in trained_on.values())
        yield Sentence(
            "alarm",
            f"The model was trained on {len(trained_on):,} of the {counted(images, 'image')}, so its scores are "
            "too good.",
            f"Remove these and score it again: {_some(trained_on)}."
            + f" {copies:,} of them matched a training image by appearance, and not byte for byte." * bool(copies),
        )
    if not data.fingerprints.complete:
        lacking = "only some" if len(data.fingerprints.rows) else "no"
        yield Sentence(
            "plain",
            "Whether the model was trained on these images cannot be checked.",
            f"It keeps {lacking} fingerprints of its training images. Make sure yourself that these are new to it.",
        )
    if data.new_classes:
        yield Sentence(
            "alarm",
            f"The classifier does not know {counted(len(data.new_classes), 'class')}: {_some(data.new_classes)}.",
            "It was offered each such class by name, beside its own. If a label means one of its own classes, give "
            "the label that class's name in data.class_names. To teach it a new class, use `bridgelib add`.",
        )
    if left_out := data.corpus.notes["left_out"]:
        more = f" There are {len(left_out) - _NAMED:,} more such notes." * (len(left_out) > _NAMED)
        yield Sentence("plain", "Some of the data was not scored.", " ".join(left_out[:_NAMED]) + more)
    if images < _FEW_IMAGES:
        absent = " Those that compare several images are left out." * (images == 1 and data.task == "captions")
        yield Sentence(
            "plain", f"With {counted(images, 'image')}, the scores are rough.{absent}", "Score 100 or more if you can."
        )


def _some(names: Iterable[str]) -> str:
    first = [f'"{name}"' for name in islice(names, _NAMED + 1)]
    return ", ".join(first[:_NAMED]) + " and others" * (len(first) > _NAMED)
