"""The blind baseline where there are no training rows, as when a bundle is scored on new data."""

from collections.abc import Sequence

from bridgelib.captioning.baselines import blind_answers
from bridgelib.data.corpus import TextRow

_FOLDS = 5


def cross_validated_blind_answers(rows: Sequence[TextRow], asked: Sequence[tuple[str, str]]) -> list[str]:
    """For each image and question, the answer of a classifier that has learned from other images' rows alone."""
    folds = {image: place % _FOLDS for place, image in enumerate(sorted({row.hash for row in rows}))}
    answers: dict[int, str] = {}
    for fold in {folds[image] for image, _ in asked}:
        places = [place for place, (image, _) in enumerate(asked) if folds[image] == fold]
        others = [row for row in rows if row.question and folds[row.hash] != fold]
        answers.update(zip(places, blind_answers(others, [asked[place][1] for place in places]), strict=True))
    return [answers[place] for place in range(len(asked))]
