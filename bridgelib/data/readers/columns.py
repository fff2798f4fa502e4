"""Which of a table's columns is which."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

from bridgelib.core.errors import BridgeError
from bridgelib.core.images import is_image_name
from bridgelib.data.record import Reading

# Patterns for each role, in tiers: a later tier counts only where no earlier one matches.
_USUAL = {
    "image": (
        "image",
        "(image|img|photo)?(file|path|filename|filepath)|(image|img|photo)name",
        "images|img|photo|picture|jpg|png|(file|image)(path|name)s",
        "name|(image|img)id",
    ),
    "caption": (
        r"captions?\d*",
        r"answers?\d*",
        r"texts?\d*|txt|description|comment|sentences?\d*|raw|response|output|alttext",
    ),
    "question": ("question", "prompt|instruction|query"),
    "label": ("label", "(class|label|category)name", "class|category|labels|species|target", "choices?|cls|classid"),
    "name": ("(display|class)?name", "display|description|text"),
    "split": ("split", "set|subset|partition"),
}
_OPTIONAL = ("question", "split")


class MissingColumn(BridgeError):
    """The file may be a table of something else."""

    def __init__(self, message: str, role: str) -> None:
        super().__init__(message)
        self.role = role


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


@lru_cache(256)
def _matches(role: str, name: str | None, all_set: tuple[str | None, ...], header: tuple[str, ...]) -> list[str]:
    """A column that the user set for one role is found for no other."""
    taken = {_plain(other) for other in all_set if other and not name}
    free = [column for column in header if _plain(column) not in taken]
    patterns = [re.escape(_plain(name))] if name else _USUAL[role]
    tiers = ([column for column in free if re.fullmatch(pattern, _plain(column))] for pattern in patterns)
    return next(filter(None, tiers), [])


@dataclass(frozen=True)
class Wanted:
    """The roles that a reader needs, each with the column name that the user set for it, if any."""

    roles: Mapping[str, str | None]

    @classmethod
    def of(cls, reading: Reading) -> Self:
        roles = ("image", reading.role, "split", *(["question"] if reading.role == "caption" else []))
        return cls({role: getattr(reading.settings.columns, role) for role in roles})

    def usual(self) -> Self:
        """For a layout that has names of its own. The user's may be meant for the other task's table."""
        return type(self)(dict.fromkeys(self.roles))

    @property
    def required(self) -> list[str]:
        optional = _OPTIONAL if "caption" in self.roles else ("split",)
        return [role for role, name in self.roles.items() if name or role not in optional]

    def matches(self, role: str, header: Iterable[str]) -> list[str]:
        return _matches(role, self.roles[role], tuple(self.roles.values()), tuple(header))

    def count_in(self, header: list[str]) -> int:
        return sum(bool(self.matches(role, header)) for role in self.required)

    def find(self, where: str, row: Mapping[str, Any]) -> dict[str, list[str]]:
        """Each role's columns. Only numbered ones, as in caption_1 and caption_2, may share a role."""
        found: dict[str, list[str]] = {}
        for role, name in self.roles.items():
            free = [column for column in row if not any(column in columns for columns in found.values())]
            columns = self.matches(role, free)
            if role == "image" and not name and len(columns) != 1:
                columns = [one for one in columns or free if is_image_name(str(row[one]).strip())] or columns
            advice = (
                "Rename one."
                if role == "name" or self.roles.keys() == {"image", "question", "split"}
                else f"Set data.columns.{role}."
            )
            if not columns and name and (both := self.matches(role, row)):
                raise BridgeError(f'{where}: the column "{both[0]}" cannot be the {role} and something else. {advice}')
            if not columns and role in self.required:
                named = f'"{name}"' if name else f"for the {role}"
                raise MissingColumn(f"{where} has no column {named}; it has {', '.join(row)[:200]}. {advice}", role)
            kinds = {_plain(column).rstrip("0123456789") for column in columns}
            if len(kinds) > 1 or (len(columns) > 1 and role in _OPTIONAL):
                raise BridgeError(f"{where}: the {role} could be in {' or '.join(columns)}. {advice}")
            found[role] = columns
        return found
