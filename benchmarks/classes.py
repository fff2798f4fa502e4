"""Score FewShotHead on folders of classes. Each set is scored with the constants that the other sets choose."""

import argparse
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from benchmarks.constants import choose, using
from benchmarks.tasks import SHOTS, ClassSet, Task
from bridgelib.adapter.baselines import BASELINES
from bridgelib.adapter.fewshot import Labelled
from bridgelib.adapter.mislabelled import mislabelled
from bridgelib.adapter.predictions import Predictions, reliability
from bridgelib.adapter.structured import StructuredAdapter
from bridgelib.adapter.transfer import hit_rate
from bridgelib.adapter.validation import chosen_setting, fit_with
from bridgelib.data.demo.digits import write_digits

_SPLITS, _DRAWS, _WRONG_SHARE = 20, 3, 0.05
_PENALTIES = (1.0, 0.01, 1e-4)
type Scores = Iterator[tuple[str, str, float]]  # a row, a column, and one draw's value in percent


def transfer(own: ClassSet, sets: Sequence[ClassSet]) -> Scores:
    """Half of the classes have 16 shots."""
    for draw, task in enumerate(own.half_new(_SPLITS)):
        rows, base = task.scored.embeddings, task.shots.of_classes(np.flatnonzero(task.is_base))
        adapter = StructuredAdapter.tuned(base.embeddings, base.labels, task.anchors[task.is_base])
        scores = {"zero-shot": rows @ task.anchors.T, "`tuned`": adapter.scores(rows, task.anchors)}
        for title, pool in ({"no pool": None} | task.pools(own.strangers(sets), draw)).items():
            scores[f"the head, {title}"] = task.fitted(pool).probabilities(rows)
        for title, found in scores.items():
            yield from ((title, key, value) for key, value in task.transfer(found).items() if key != "harmonic_mean")


def by_shots(own: ClassSet, sets: Sequence[ClassSet]) -> Scores:
    """Accuracy where every class has shots."""
    for count in (1, 2, 4, 8, SHOTS):
        predictions, settings = [], {}
        for draw, task in enumerate(own.all_classes(count, _DRAWS)):
            predictions.append(Predictions.of(task.fitted(), task.scored))
            yield "the head", str(count), 100 * float(predictions[-1].hits.mean())
            for name, method in BASELINES.items():
                if name not in settings:
                    settings[name] = chosen_setting(method, task.shots, task.anchors, draw, for_transfer=False)
                scores = fit_with(method, task.shots, task.anchors, draw, settings[name])(task.scored.embeddings)
                yield method.title, str(count), 100 * hit_rate(scores, task.scored.labels)
        for key in ("calibration_error", "unlike_any_shot"):
            yield f"the head's {key}", str(count), reliability(*predictions)[key]


def hard_cases(own: ClassSet, sets: Sequence[ClassSet]) -> Scores:
    """Unequal shots, strangers and wrong labels."""
    for task in own.unequal(_SPLITS):
        rows, guesses = task.scored.embeddings, {}
        guesses["the head"] = task.fitted().probabilities(rows).argmax(1)
        for penalty in _PENALTIES:
            regression = LogisticRegression(alpha=penalty, class_weight="balanced", max_iter=1000)
            guesses[f"alpha={penalty:g}"] = regression.fit(task.shots.embeddings, task.shots.labels).predict(rows)
        for title, found in guesses.items():
            yield f"mean recall, {title}", "percent", 100 * balanced_accuracy_score(task.scored.labels, found)
    for draw, task in enumerate(own.all_classes(SHOTS, _DRAWS)):
        head = task.fitted()
        known, strange = head.novelty(task.scored.embeddings), head.novelty(own.strangers(sets))
        yield "AUROC", "percent", 100 * roc_auc_score(np.repeat([0, 1], [len(known), len(strange)]), [*known, *strange])
        wrong, listed = _planted_and_listed(task, draw)
        yield "wrong labels listed", "percent", 100 * len(wrong & listed) / len(wrong)
        yield "right labels listed", "percent", 100 * len(listed - wrong) / (len(task.shots.labels) - len(wrong))


def _planted_and_listed(task: Task, seed: int) -> tuple[set[int], set[int]]:
    generator, labels, classes = np.random.default_rng(seed), task.shots.labels.copy(), len(task.anchors)
    wrong = generator.permutation(len(labels))[: round(_WRONG_SHARE * len(labels))]
    labels[wrong] = (labels[wrong] + generator.integers(1, classes, len(wrong))) % classes
    return set(wrong.tolist()), {
        one.row for one in mislabelled(Labelled(task.shots.embeddings, labels), task.anchors, 0)
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.classes", description=__doc__)
    parser.add_argument(
        "sets", nargs="+", metavar="FOLDER=TEMPLATE", help="20 images a class or more, in 8 classes or more"
    )
    parser.add_argument(
        "--cache", type=Path, default=Path(".work/classes"), help="keeps each set's embeddings, by its name"
    )
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "The number of unique classes")  # scikit-learn's, at one shot
    options.cache.mkdir(parents=True, exist_ok=True)
    given = [(Path(folder), template or "{}") for folder, _, template in (one.partition("=") for one in options.sets)]
    digits = write_digits(options.cache / "digits"), "a photo of a {}."  # They help to choose, and are in no mean.
    sets = [ClassSet.encoded(folder, template, options.cache) for folder, template in [*given, digits]]
    chosen = choose(sets)
    for name, constants in chosen.items():
        print(f"Chosen {f'without {name}' if name else 'on all sets'}:", *constants.values())

    for measure in (transfer, hard_cases, by_shots):
        cells: dict[str, dict[str, dict[str, list[float]]]] = defaultdict(
            lambda: defaultdict(lambda: defaultdict(list))
        )
        for own in sets[:-1]:
            with using(chosen[own.name]):
                for row, column, value in measure(own, sets):
                    cells[row][column][own.name].append(value)
        print(
            f"\n{measure.__doc__} The mean, and each set's.\n\n| |", *(f"{key} |" for key in next(iter(cells.values())))
        )
        for row, columns in cells.items():
            means = ([np.mean(values) for values in column.values()] for column in columns.values())
            texts = (f"{np.mean(each):.1f} ({', '.join(f'{one:.1f}' for one in each)}) |" for each in means)
            print(f"| {row} |", *texts, flush=True)


if __name__ == "__main__":
    main()
