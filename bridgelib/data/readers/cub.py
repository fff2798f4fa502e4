"""The lists of CUB-200 and its relatives, which join images, classes and splits by number."""

from collections.abc import Iterator
from pathlib import Path

from bridgelib.core.errors import BridgeError
from bridgelib.data.record import Reading, Row

IMAGES, LABELS, CLASSES, SPLIT = "images.txt", "image_class_labels.txt", "classes.txt", "train_test_split.txt"


def is_cub(path: Path, reading: Reading) -> bool:
    names = (IMAGES, LABELS, CLASSES, SPLIT)
    return path.name in names and all(reading.files.is_file(path.with_name(name)) for name in (IMAGES, LABELS))


def cub_rows(folder: Path, reading: Reading) -> Iterator[Row]:
    images, labels, classes, training = (_by_id(folder / name, reading) for name in (IMAGES, LABELS, CLASSES, SPLIT))
    for key, image in images.items():
        label, mark = labels.get(key, ""), training.get(key, "not given" if training else "")
        split = {"1": "train", "0": "test"}.get(mark, mark)
        yield (
            f"{IMAGES}, image {key}",
            {"image": image, "label": classes.get(label) if classes else label, "split": split},
        )


def _by_id(path: Path, reading: Reading) -> dict[str, str]:
    found: dict[str, str] = {}
    if reading.files.is_file(path):
        with reading.open(path) as file:
            for key, *rest in filter(None, (line.strip().split(maxsplit=1) for line in file)):
                if found.setdefault(key, "".join(rest)) != "".join(rest):
                    raise BridgeError(f"{path.name} has the id {key} twice, for {found[key]} and {''.join(rest)}.")
    return found
