"""How a source was read and split, in words, so that a misread is seen before the long work."""

import os
from collections import Counter
from collections.abc import Iterator

from bridgelib.core.output import printable
from bridgelib.data.checks import storable
from bridgelib.data.copies import about_copies
from bridgelib.data.corpus import SPLITS, UNLABELLED
from bridgelib.data.prepare import Prepared
from bridgelib.data.record import Record

_MOST_LINES, _ROWS_A_SPLIT, _LONGEST_TEXT = 12, 2, 100
# The default encoder gives 196 patches of 768 16-bit values, and one pooled embedding of 32-bit values.
_FEATURE_BYTES = {"captions": 768 * (2 * 196 + 4), "classes": 768 * 4}


def summary(prepared: Prepared) -> str:
    corpus, reading = prepared.corpus, prepared.source.reading
    folders = Counter(os.path.dirname(image.file) for image in corpus.images if image.split != UNLABELLED)
    examples = [
        f"{split}: {_quoted(_name(record, prepared))}  "
        + "  ".join(map(_quoted, filter(None, [record.question, record.text])))
        for split in SPLITS
        for record in [record for record in prepared.records if record.split == split][:_ROWS_A_SPLIT]
    ]
    sections = {
        "Read": reading.layout,
        "Images": [_where(prepared, len(folders))],
        "Splits": [
            f"{split}: {images:,} images" + f", {len(corpus.texts_of(split)):,} texts" * (reading.task == "captions")
            for split in (*SPLITS, UNLABELLED)
            if (images := sum(image.split == split for image in corpus.images))
        ],
        "Classes": list(_classes(prepared)) if reading.task == "classes" else [],
        "Some rows": examples,
        "Copies": [
            about_copies(corpus.notes["copies"]),
            *(" = ".join(own) for own in corpus.notes["copies"]["examples"]),
        ],
        "Left out": corpus.notes["left_out"] or ["nothing"],
        "Disk": [_disk(prepared)],
    }
    lines = []
    for title, entries in sections.items():
        more = [f"... and {len(entries) - _MOST_LINES:,} more"] * (len(entries) > _MOST_LINES)
        for number, entry in enumerate(entries[:_MOST_LINES] + more):
            lines.append(f"{'' if number else title:11}{printable(storable(entry))}")
    return "\n".join(lines)


def listed_rows(prepared: Prepared) -> Iterator[dict[str, str | None]]:
    """One for each row in use, in the source's order, and for each image that has no label."""
    source, in_use = prepared.source, set(map(id, prepared.records))
    for record in (record for record in source.records if id(record) in in_use):
        texts = (
            {"label": record.text}
            if source.reading.task == "classes"
            else {"question": record.question, "text": record.text}
        )
        yield {"image": _name(record, prepared), "split": record.split, **texts}
    for record in source.reading.unlabelled if source.reading.task == "classes" else ():
        yield {"image": _name(record, prepared), "split": record.split, "label": None}


def _name(record: Record, prepared: Prepared) -> str:
    """An image's path, relative if the source's was. One that came inside another file has its name there."""
    reading = prepared.source.reading
    if not record.path or record.path.startswith(f"{reading.unpacked}/"):
        return storable(record.image)
    given = os.path.expanduser(getattr(reading.settings, reading.task))
    return storable(record.path if os.path.isabs(given) else os.path.relpath(record.path))


def _where(prepared: Prepared, folders: int) -> str:
    source = prepared.source
    if source.root == str(source.reading.unpacked):
        return f"inside {source.name}"
    return f"in {os.path.basename(source.root)}/" + f", in {folders:,} folders" * (folders > 1)


def _classes(prepared: Prepared) -> Iterator[str]:
    corpus = prepared.corpus
    counts = {split: Counter(row.text for row in corpus.texts_of(split)) for split in SPLITS}
    names = corpus.notes["names"]
    numbers = " Their names are numbers, which mean nothing to the text tower: set data.class_names."
    yield f"{len(names):,} classes." + numbers * all(map(str.isdigit, names.values()))
    for label, name in names.items():
        own = ", ".join(f"{counts[split][label]:,} {split}" for split in SPLITS if counts[split])
        yield f"{label}" + f" ({name})" * (name != label) + f": {own}"


def _disk(prepared: Prepared) -> str:
    reading = prepared.source.reading
    unpacked = sum(path.stat().st_size for path in reading.unpacked.glob("*"))
    size = 2 * (len(prepared.corpus.images) * _FEATURE_BYTES[reading.task] + unpacked)
    amount = f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{max(1, size / 1e6):.0f} MB"
    return f"{amount} for the default encoder's features{' and the unpacked images' * bool(unpacked)}, with DVC's copy"


def _quoted(text: str) -> str:
    return f'"{text[:_LONGEST_TEXT]}{"…" * (len(text) > _LONGEST_TEXT)}"'
