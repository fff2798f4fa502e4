"""From a user's files to a corpus that is checked, free of duplicates, and split."""

import logging
import os
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

from bridgelib.core.errors import BridgeError
from bridgelib.data import checks
from bridgelib.data.corpus import SPLITS, Corpus, ImageRow, TextRow
from bridgelib.data.labels import display_names, usual_spellings
from bridgelib.data.record import Reading, Record
from bridgelib.data.settings import DEMO, DataSettings
from bridgelib.data.sources import read_captions, read_classes
from bridgelib.data.splits import CAPTION_SPLITS, CLASS_SPLITS, assign_splits, sample

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prepared:
    corpus: Corpus
    sources: list[Path]  # the folder or files that describe the images
    images: list[Path]  # every image file that they name, used or not
    root: Path  # the folder that the corpus's file names start from


def prepare_captions(source: Path, settings: DataSettings, unpacked: Path) -> Prepared:
    reading = Reading(settings.columns, unpacked)
    source = _existing("data.captions", source)
    records = read_captions(source, _images_folder(settings), reading)
    prepared = _prepare(source, records, reading, settings, labelled=False)
    counts = Counter(image.split for image in prepared.corpus.images)
    if min(counts["train"], counts["val"]) < 2 or counts["test"] == 1:
        raise BridgeError(
            f"{source.name} gives {counts['train']} train, {counts['val']} val and {counts['test']} test images. "
            "Each split needs at least 2 different images; test may also have none."
        )
    prepared.corpus.notes["demo"] = settings.captions == DEMO
    return prepared


def prepare_classes(source: Path, settings: DataSettings, unpacked: Path) -> Prepared:
    reading = Reading(settings.columns, unpacked)
    source = _existing("data.classes", source)
    records = read_classes(source, _images_folder(settings), reading)
    spellings = usual_spellings(record.text for record in records)
    for record in records:
        record.text = spellings[record.text]
    prepared = _prepare(source, records, reading, settings, labelled=True)
    corpus = prepared.corpus
    trained, scored = ({row.text for row in corpus.texts_of(split)} for split in ("train", corpus.scored_split))
    if len(trained) < 2 or not scored:
        raise BridgeError(
            f"{source.name} gives {len(trained)} classes to train on and {len(scored)} to score. It needs at least "
            "2 classes, with 2 different images in one of them: a folder a class, or a table of image and label."
        )
    names = _existing("data.class_names", Path(settings.class_names)) if settings.class_names else None
    labels = sorted({row.text for row in corpus.texts})
    corpus.notes.update(demo=settings.classes == DEMO, names=display_names(labels, names))
    return prepared


def _existing(key: str, path: Path) -> Path:
    if not path.expanduser().exists():
        raise BridgeError(f'{key} is "{path}", which does not exist.')
    return Path(os.path.abspath(path.expanduser()))


def _images_folder(settings: DataSettings) -> Path | None:
    folder = _existing("data.images", Path(settings.images)) if settings.images else None
    if folder and not folder.is_dir():
        raise BridgeError(f'data.images is "{settings.images}", which is not a folder.')
    return folder


def _prepare(
    source: Path, records: list[Record], reading: Reading, settings: DataSettings, *, labelled: bool
) -> Prepared:
    hashes = checks.content_hashes({record.path for record in records if record.path})
    usable, problems = _by_content(records, hashes, labelled)
    groups = {image: own[0].text if labelled else "" for image, own in usable.items()}
    given = {image: _most_held_out(own, reading) for image, own in usable.items()}
    paths = {image: min(record.path for record in own if record.path) for image, own in usable.items()}

    # Only the images in use are decoded, so a small sample of a huge set is quick. A bad one is replaced.
    faults: dict[Path, str | None] = {}
    while True:
        splits = assign_splits(given, groups, CLASS_SPLITS if labelled else CAPTION_SPLITS, settings.seed)
        used = sorted(sample(splits, groups, settings.limit, settings.seed))
        faults |= checks.decoding_faults([paths[image] for image in used if paths[image] not in faults])
        if not (bad := [image for image in used if faults[paths[image]]]):
            break
        for image in bad:
            named = {record.image: record for record in reversed(usable[image])}
            problems += [f'{record.where}: "{name}" {faults[paths[image]]}.' for name, record in named.items()]
            del given[image]
    if problems and (settings.on_error == "stop" or not used):
        raise checks.refusal(problems)
    if not used:
        raise BridgeError(f"{source.name} holds no images.")
    if left_out := reading.left_out + problems:
        logger.warning("%d entries are left out, and listed in the report. The first: %s", len(left_out), left_out[0])

    files = {path: Path(os.path.abspath(path)) for path, image in hashes.items() if image}
    root = Path(os.path.commonpath({path.parent for path in files.values()}))
    images = [ImageRow(image, files[paths[image]].relative_to(root).as_posix(), splits[image]) for image in used]
    texts = [
        TextRow(image, record.question, record.text)
        for image in used
        for record in usable[image][: 1 if labelled else None]
    ]
    sources = [source] if source.is_dir() else reading.files
    return Prepared(Corpus(images, texts, {"left_out": left_out}), sources, sorted(set(files.values())), root)


def _by_content(
    records: list[Record], hashes: dict[Path, str | None], labelled: bool
) -> tuple[dict[str, list[Record]], list[str]]:
    """Each picture's good records, under whatever names, and what is wrong with the others."""
    usable = defaultdict(list)
    problems: dict[Path | str, str] = {}  # one for each missing file, however many rows name it
    for record in records:
        image = hashes.get(record.path) if record.path else None
        if fault := checks.row_fault(record, image, "label" if labelled else "caption"):
            problems.setdefault(record.path if record.path and not image else fault, fault)
        elif image:
            usable[image].append(record)
    for image, (first, *others) in list(usable.items()):
        if labelled and (other := next((record for record in others if record.text != first.text), None)):
            problems[image] = (
                f'{other.where}: "{other.image}" is labelled {other.text}, '
                f'but the same picture, "{first.image}", is labelled {first.text}.'
            )
            del usable[image]
    return usable, list(problems.values())


def _most_held_out(records: list[Record], reading: Reading) -> str | None:
    """A picture that was given on both sides stays on the held-out one, so that nothing scored was trained on."""
    given = [split for split in SPLITS if any(record.split == split for record in records)]
    if len(given) > 1:
        names = " and ".join(sorted({f'"{record.image}"' for record in records}))
        reading.left_out.append(f"{names}: one picture in {' and '.join(given)}. It is kept in {given[-1]} alone.")
    return given[-1] if given else None
