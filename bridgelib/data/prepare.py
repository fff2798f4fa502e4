"""From a source to a corpus that is checked and split, with no photo on two sides."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bridgelib.core.batches import map_in_threads
from bridgelib.core.errors import BridgeError
from bridgelib.data import checks, copies
from bridgelib.data.class_names import require_few_classes
from bridgelib.data.corpus import SPLITS, Corpus, ImageRow, TextRow
from bridgelib.data.fingerprints import perceptual_hash
from bridgelib.data.labels import display_names
from bridgelib.data.pool import checked_pool
from bridgelib.data.record import Reading, Record
from bridgelib.data.settings import DEMO, DataSettings
from bridgelib.data.sources import Source, read_source
from bridgelib.data.splits import CAPTION_SPLITS, CLASS_SPLITS, GIVEN_SPLITS, HELD_OUT, SplitRule, assign_splits, sample

type Pictures = dict[str, list[Record]]  # each picture's records, under whatever file names, by its content hash
_COPIES_SHOWN = 4
_OPT_OUT = "Copies of a photo count as one, and stay in one split; data.group_copies=false turns that off."


@dataclass(frozen=True)
class Prepared:
    source: Source
    corpus: Corpus
    records: list[Record]  # those in use, each with the split that it is in


def prepare_path(task: str, path: Path, settings: DataSettings, unpacked: Path) -> Prepared:
    """`task` is captions or classes. Images that come inside another file are written into `unpacked`."""
    return prepare(read_source(path, Reading(task, settings, unpacked.absolute())))


def prepare(source: Source, *, scored: bool = True) -> Prepared:
    """If nothing will be `scored`, only the images that the source holds out stay out of train."""
    reading, labelled = source.reading, source.reading.task == "classes"
    settings, rule = reading.settings, GIVEN_SPLITS if not scored else CLASS_SPLITS if labelled else CAPTION_SPLITS
    if labelled:
        require_few_classes(source.name, len({record.text for record in source.records}))
    pictures, problems = _by_content(source)
    if not settings.group_copies:
        pictures = _by_side(pictures)
    paths = {image: min((str(record.path) for record in own), key=_by_parts) for image, own in pictures.items()}
    thumbnails: dict[str, bytes | str] = {}
    originals: dict[str, str] = {}  # for each image that was compared, the first of its copies

    # Only the images in use are decoded, so a small sample of a huge set is quick. A bad one is replaced.
    while True:
        splits = _splits(pictures, originals if settings.group_copies else {}, source, rule)
        groups = {image: pictures[image][0].text if labelled else "" for image in splits}
        used = sorted(sample(splits, groups, settings.limit, settings.seed))
        if not (new := [image for image in used if image not in thumbnails]):
            break
        decoded = map_in_threads(
            copies.thumbnail_or_reason, [paths[image] for image in new], "Checking images", "image"
        )
        thumbnails.update(zip(new, decoded, strict=True))
        for image in new:
            if isinstance(reason := thumbnails[image], str):
                named = {record.image: record for record in reversed(pictures.pop(image))}
                problems += [f'{record.where}: "{name}" {reason}.' for name, record in named.items()]
        if problems and settings.on_error == "stop":
            break
        good = {image: small for image, small in sorted(thumbnails.items()) if isinstance(small, bytes)}
        order = list(good)
        firsts = copies.group_copies([paths[image] for image in order], list(good.values()))
        originals = {image: order[first] for image, first in zip(order, firsts, strict=True)}
    if problems and (settings.on_error == "stop" or not used):
        raise checks.refusal(problems)
    if not used:
        raise BridgeError(f"{source.name} holds no images.")

    pictures = {image: pictures[image] for image in used}
    found = _copies_found(pictures, originals, splits, source)
    for image, records in pictures.items():
        for record in records:
            record.split = splits[image]
    left_out = list(map(checks.storable, reading.left_out + problems))
    notes = {"demo": getattr(settings, reading.task) == DEMO, "left_out": left_out, "copies": found}
    corpus = _corpus(pictures, paths, good, notes, source)
    if not reading.all_test:  # One image is enough to score a bundle on.
        if labelled:
            _require_classes(source, corpus, scored)
        else:
            _require_captions(source, corpus)
    if labelled:
        corpus.notes["names"] = display_names(sorted({row.text for row in corpus.texts}), source.class_names)
        held_out = {paths[image]: good[image] for image in used if splits[image] in HELD_OUT}
        pool, unused = checked_pool(source, held_out)
        corpus.images.extend(pool)
        left_out += unused
    return Prepared(source, corpus, [record for records in pictures.values() for record in records])


def _by_parts(path: str) -> list[str]:
    return path.split("/")


def _by_content(source: Source) -> tuple[Pictures, list[str]]:
    """Each picture's good records, and what is wrong with the others."""
    pictures = defaultdict(list)
    problems: dict[str, str] = {}  # one for each missing file, however many rows name it
    for record in source.records:
        image = source.hashes.get(record.path or "")
        if fault := checks.row_fault(record, source):
            problems.setdefault(record.path if record.path and not image else fault, fault)
        elif image:
            pictures[image].append(record)
    for image, (first, *others) in list(pictures.items()) if source.reading.task == "classes" else ():
        if other := next((record for record in others if record.text != first.text), None):
            problems[image] = (
                f'{other.where}: "{other.image}" is labelled {other.text}, '
                f'but the same picture, "{first.image}", is labelled {first.text}.'
            )
            del pictures[image]
    return dict(pictures), list(problems.values())


def _by_side(pictures: Pictures) -> Pictures:
    """A picture that was given on several sides becomes one for each. The later ones' keys have the split added."""
    divided: Pictures = {}
    for image, records in pictures.items():
        for split in SPLITS:
            if own := [record for record in records if (record.split or "train") == split]:
                divided[f"{image} {split}" if image in divided else image] = own
    return divided


def _splits(pictures: Pictures, originals: dict[str, str], source: Source, rule: SplitRule) -> dict[str, str]:
    """A photo that was given on several sides stays on the most held-out one, so nothing scored was trained on."""
    labelled = source.reading.task == "classes"
    given: dict[str, str | None] = {}
    for image, records in pictures.items():
        photo = originals.get(image, image)
        sides = {record.split for record in records} | {given.get(photo)}
        given[photo] = next((split for split in reversed(SPLITS) if split in sides), None)
    groups = {photo: pictures[photo][0].text if labelled else "" for photo in given}
    splits = assign_splits(given, groups, rule, source.reading.settings.seed)
    return {image: splits[originals.get(image, image)] for image in pictures}


def _copies_found(
    pictures: Pictures, originals: dict[str, str], splits: dict[str, str], source: Source
) -> dict[str, Any]:
    """What the summary and the report say of copies. The records must still have the splits that were given."""
    grouped = source.reading.settings.group_copies
    files: dict[str, set[str | None]] = defaultdict(set)
    sides: dict[str, set[str]] = defaultdict(set)
    for image, records in pictures.items():
        files[originals[image]] |= {record.path for record in records}
        sides[originals[image]] |= {record.split or "train" for record in records} if grouped else {splits[image]}
    crossing_first = sorted(files, key=lambda photo: -len(sides[photo]))
    several = [sorted(source.file(str(path)) for path in files[one]) for one in crossing_first if len(files[one]) > 1]
    return {
        "grouped": grouped,
        "photos": len(several),
        "files": sum(map(len, several)),
        "across_splits": sum(len(own) > 1 for own in sides.values()),
        "examples": [names[:_COPIES_SHOWN] for names in several[:_COPIES_SHOWN]],
    }


def _corpus(
    pictures: Pictures, paths: dict[str, str], thumbnails: dict[str, bytes], notes: dict[str, Any], source: Source
) -> Corpus:
    images, texts, text_splits = [], [], []
    for key, records in pictures.items():
        image, split = source.hashes[paths[key]], str(records[0].split)
        images.append(ImageRow(image, source.file(paths[key]), split, perceptual_hash(thumbnails[key])))
        own = records[:1] if source.reading.task == "classes" else records
        texts += [TextRow(image, record.question, record.text, record.history) for record in own]
        text_splits += [split] * len(own)
    shared = len({image.hash for image in images}) < len(images)
    return Corpus(list(dict.fromkeys(images)), texts, notes, text_splits if shared else None)


def _require_captions(source: Source, corpus: Corpus) -> None:
    counts = Counter(image.split for image in corpus.images)
    if min(counts["train"], counts["val"]) < 2 or counts["test"] == 1:
        raise BridgeError(
            f"{source.name} gives {counts['train']} train, {counts['val']} val and {counts['test']} test images. "
            "Each split needs at least 2 different images; test may also have none." + _about_copies(corpus)
        )


def _require_classes(source: Source, corpus: Corpus, is_scored: bool) -> None:
    trained, scored = ({row.text for row in corpus.texts_of(split)} for split in ("train", corpus.scored_split))
    if len(trained) < 2 or (is_scored and not scored):
        raise BridgeError(
            f"{source.name} gives {len(trained)} classes to train on and {len(scored)} to score. It needs at least "
            "2 classes, with 2 different images in one of them: a folder a class, or a table of image and label."
            + _about_copies(corpus)
        )


def _about_copies(corpus: Corpus) -> str:
    found = corpus.notes["copies"]
    return f" {_OPT_OUT}" if found["grouped"] and (found["photos"] or found["across_splits"]) else ""
