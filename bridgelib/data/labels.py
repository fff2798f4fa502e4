"""Class labels, and the names by which the text tower knows them."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from bridgelib.core.errors import BridgeError
from bridgelib.data.class_names import folded, readable_names
from bridgelib.data.readers.cells import as_text
from bridgelib.data.readers.columns import Wanted
from bridgelib.data.readers.tables import table_rows
from bridgelib.data.record import OddRow, Reading


def usual_spellings(labels: Iterable[str]) -> dict[str, str]:
    """ "Cat" and "cat" are one class, under its commonest spelling."""
    counts = Counter(labels)
    usual: dict[str, str] = {}
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        usual.setdefault(folded(label), label)
    return {label: usual[folded(label)] for label in counts}


def joined_labels(labels: Collection[str]) -> set[str]:
    """Those that hold several labels, as "Rust|Mildew" does and "sea lion" does not. The other labels tell which."""
    found = {label for label in labels if re.search(r"\w.*[|;].*\w", label)}
    for separator in ",+/ ":
        parts = {label: [part.strip() for part in label.split(separator) if part.strip()] for label in labels}
        several = {label for label, own in parts.items() if len(own) > 1}
        of_whole_labels = sum(all(part in labels for part in parts[label]) for label in several)
        words = {part for own in parts.values() for part in own}
        # In names such as "Audi A4 2012", a word keeps its place.
        moving = {parts[label][0] for label in several} & {parts[label][-1] for label in several}
        freely_combined = moving and len(set(map(len, parts.values()))) > 1 and len(labels) > len(words)
        if 2 * of_whole_labels > len(several) or freely_combined:
            found |= several
        elif separator == ",":
            found |= {label for label in several if any(part in labels for part in parts[label])}
    return found


def read_names(table: Path, reading: Reading) -> dict[str, str]:
    """From a table of label and name: the names, by folded label."""
    wanted = Wanted({"label": None, "name": None})
    given: dict[str, str] = {}
    for where, row in table_rows(table, wanted, reading).rows:
        try:
            if isinstance(row, OddRow):
                raise row
            label, name = (as_text(row[columns[0]]) for columns in wanted.find(table.name, row).values())
            name.encode()
        except (OddRow, UnicodeError) as error:
            raise BridgeError(f"{where}: {error}.") from error
        if name and given.setdefault(folded(label), name) != name:
            raise BridgeError(f'{where}: "{label}" already has the name "{given[folded(label)]}".')
    return given


def display_names(labels: Sequence[str], given: Mapping[str, str] | None) -> dict[str, str]:
    """`given` may leave out the labels that read well already."""
    if given is not None and not given.keys() & set(map(folded, labels)):
        raise BridgeError(f"data.class_names names none of the classes, such as {', '.join(labels[:3])}.")
    readable = zip(labels, readable_names(labels), strict=True)
    names = {label: (given or {}).get(folded(label), name) for label, name in readable}
    owners: dict[str, str] = {}
    for label, name in names.items():
        if (other := owners.setdefault(folded(name), label)) != label:
            raise BridgeError(
                f'The classes {other} and {label} both have the name "{name}", so the text tower cannot tell them '
                "apart. Give each its own name in data.class_names, a table of label and name."
            )
    return names
