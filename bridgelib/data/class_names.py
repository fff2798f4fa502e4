"""Classes' names: from folder names to words, and how many there may be."""

import re
import unicodedata
from collections.abc import Mapping, Sequence

from bridgelib.core.errors import BridgeError

_CATALOGUE_NUMBER = re.compile(r"(n\d{8}|\d+)[._\- ]+(?=[^\W\d])")
_WORD_JOINT = re.compile(r"_+|(?<=[a-z]{2})(?=[A-Z][a-z])")

MOST_CLASSES = 20_000


def folded(label: str) -> str:
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", label)).strip().casefold()


def readable_names(labels: Sequence[str]) -> list[str]:
    """ "001.Black_footed_Albatross" and "SeaLake" become "Black footed Albatross" and "Sea Lake"."""
    numbers = [found for label in labels if (found := _CATALOGUE_NUMBER.match(label))]
    bare = [label[found.end() :] for label, found in zip(labels, numbers, strict=False)]
    # A number is part of the name, as in "2_euros", unless all have one and they are written like a list's.
    listed = any(found[0].startswith(("0", "n")) or "." in found[0] for found in numbers)
    if listed and len(set(bare)) == len(labels):
        labels = bare
    return [" ".join(_WORD_JOINT.sub(" ", label).split()) or label for label in labels]


def matching_labels(given: Mapping[str, str], known: Mapping[str, str]) -> dict[str, str]:
    """The known label of each given one that has one. Both map labels to names, and either may match, in any case."""
    owners = {
        folded(text): label for texts in (known.values(), known) for text, label in zip(texts, known, strict=True)
    }
    found = {
        label: label if label in known else owners.get(folded(label)) or owners.get(folded(name))
        for label, name in given.items()
    }
    return {label: own for label, own in found.items() if own}


def require_few_classes(where: str, count: int) -> None:
    if count > MOST_CLASSES:
        raise BridgeError(
            f"{where} has {count:,} classes; the limit is {MOST_CLASSES:,}. Merge some, or leave some out."
        )
