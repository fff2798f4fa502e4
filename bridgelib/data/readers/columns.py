"""Which of a table's columns is which."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from bridgelib.core.errors import BridgeError

# Patterns for each role, in tiers: a later tier counts only where no earlier one matches.
_USUAL = {
    "image": (
        "image",
        "(image|img|photo)?(file|path|name|filename|filepath)",
        "images|img|photo|picture|jpg|png",
        "(image|img)id",
    ),
    "caption": (
        r"captions?\d*",
        r"answers?\d*",
        r"texts?\d*|txt|description|comment|sentences?\d*|raw|response|output|alttext",
    ),
    "question": ("question", "prompt|instruction|query"),
    "label": ("label", "(class|label|category)name", "class|category|labels|species|target"),
    "name": ("(display|class)?name", "display|description|text"),
    "split": ("split", "set|subset|partition"),
}
_OPTIONAL = ("question", "split")
_SETTABLE = ("image", "caption", "label")


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


@dataclass(frozen=True)
class Wanted:
    """The roles that a reader needs, each with the column name that the user set for it, if any."""

    roles: Mapping[str, str | None]

    @property
    def required(self) -> list[str]:
        return [role for role, name in self.roles.items() if name or role not in _OPTIONAL]

    def matches(self, role: str, header: Iterable[str]) -> list[str]:
        name = self.roles[role]
        patterns = [re.escape(_plain(name))] if name else _USUAL[role]
        tiers = ([column for column in header if re.fullmatch(pattern, _plain(column))] for pattern in patterns)
        return next(filter(None, tiers), [])

    def count_in(self, header: list[str]) -> int:
        return sum(bool(self.matches(role, header)) for role in self.required)

    def find(self, where: str, header: list[str]) -> dict[str, list[str]]:
        """Each role's columns. Only numbered ones, as in caption_1 and caption_2, may share a role."""
        found = {role: self.matches(role, header) for role in self.roles}
        for role, columns in found.items():
            advice = f"Set data.columns.{role}." if role in _SETTABLE + _OPTIONAL else "Rename one."
            if not columns and role in self.required:
                named = f'"{self.roles[role]}"' if self.roles[role] else f"for the {role}"
                raise BridgeError(f"{where} has no column {named}; it has {', '.join(header)[:200]}. {advice}")
            if len(set(columns)) < len(columns):
                raise BridgeError(f'{where} has two columns named "{columns[0]}". Rename one.')
            if len({_plain(column).rstrip("0123456789") for column in columns}) > 1:
                raise BridgeError(f"{where}: the {role} could be in {' or '.join(columns)}. {advice}")
        return found
