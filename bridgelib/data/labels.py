"""Class labels, and the names by which the text tower knows them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from bridgelib.core.errors import BridgeError
from bridgelib.data.class_names import readable_names
from bridgelib.data.readers.columns import Wanted
from bridgelib.data.readers.tables import as_text, table_rows


def _folded(label: str) -> str:
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", label)).strip().casefold()


def usual_spellings(labels: Iterable[str]) -> dict[str, str]:
    """ "Cat" and "cat" are one class, under its commonest spelling."""
    counts = Counter(labels)
    usual: dict[str, str] = {}
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        usual.setdefault(_folded(label), label)
    return {label: usual[_folded(label)] for label in counts}


def display_names(labels: Sequence[str], table: Path | None) -> dict[str, str]:
    """`table` has the columns label and name, and may leave out the labels that read well already."""
    names = dict(zip(labels, readable_names(labels), strict=True))
    if table is None:
        return names
    wanted = Wanted({"label": None, "name": None})
    given: dict[str, str] = {}
    for where, row in table_rows(table, wanted):
        label, name = (as_text(where, row[columns[0]]) for columns in wanted.find(where, list(row)).values())
        if name and given.setdefault(_folded(label), name) != name:
            raise BridgeError(f'{where}: "{label}" already has the name "{given[_folded(label)]}".')
    if not given.keys() & set(map(_folded, labels)):
        raise BridgeError(f"{table.name} names none of the classes, such as {', '.join(labels[:3])}.")
    return {label: given.get(_folded(label), name) for label, name in names.items()}
