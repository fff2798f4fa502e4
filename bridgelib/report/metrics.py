"""Every metric in metrics.json, with how far `bridgelib verify` lets it move where the bytes cannot be the same."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

_POINTS_AT_ONE_IMAGE = 80  # Over √n, that is two standard errors of an accuracy of 80%.
_WRONG_IMAGE_FACTOR = 4
# The bundle does not use it, and training need not have, so rounding alone can move its scores by a third.
_OTHER_TOKEN_MODE = ("captions.low.", "captions.full.", "answers.low.", "answers.full.")


@dataclass(frozen=True)
class Tolerances:
    nats: float = 0.05
    points: float | None = None  # None sets it by the number of images scored

    def for_loss(self, value: float, scored: float) -> float:
        return self.nats

    def for_wrong_image(self, value: float, scored: float) -> float:
        """Training does not hold this loss down, so it moves further, and the more so the higher it is."""
        return _WRONG_IMAGE_FACTOR * self.nats * max(1, value)

    def for_score(self, value: float, scored: float) -> float:
        points = _POINTS_AT_ONE_IMAGE / math.sqrt(scored) if self.points is None else self.points
        return points * max(1, value / 100)  # CIDEr can pass 100.

    def for_count(self, value: float, scored: float) -> float:
        return 0

    def breaches(self, recorded: Mapping[str, float], rebuilt: Mapping[str, float]) -> list[str]:
        """The names are dotted, as in captions.cider."""

        def holds(name: str) -> bool:
            if name not in recorded or name not in rebuilt:
                return False
            scored = recorded.get(f"{name.partition('.')[0]}.scored", math.inf)
            tolerance = METRICS.get(name.rpartition(".")[2], Tolerances.for_count)(self, recorded[name], scored)
            return abs(rebuilt[name] - recorded[name]) <= tolerance

        return [
            f"{name}: {recorded.get(name)} became {rebuilt.get(name)}"
            for name in {**recorded, **rebuilt}
            if not name.startswith(_OTHER_TOKEN_MODE) and not holds(name)
        ]


METRICS: dict[str, Callable[[Tolerances, float, float], float]] = {
    "scored": Tolerances.for_count,
    "val_loss": Tolerances.for_loss,
    "val_loss_wrong_image": Tolerances.for_wrong_image,
    "wrong_image_cost": Tolerances.for_wrong_image,
    "bleu4": Tolerances.for_score,
    "rouge_l": Tolerances.for_score,
    "cider": Tolerances.for_score,
    "right_figures": Tolerances.for_score,
    "accuracy_wrong_image": Tolerances.for_score,
    "blind_accuracy": Tolerances.for_score,
    "accuracy": Tolerances.for_score,
    "zero_shot_accuracy": Tolerances.for_score,
    "base": Tolerances.for_score,
    "new": Tolerances.for_score,
    "harmonic_mean": Tolerances.for_score,
    "joint_harmonic_mean": Tolerances.for_score,
    "calibration_error": Tolerances.for_score,
    "unlike_any_shot": Tolerances.for_score,
}
