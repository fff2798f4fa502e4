"""The error for what a user can put right."""

from collections.abc import Collection


class BridgeError(ValueError):
    """Says where, what and what next. Stages and commands print it without a traceback."""


def require_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise BridgeError(f"{name} is {value!r}; expected one of {', '.join(map(str, choices))}.")


def require_at_least(name: str, value: float | None, least: float) -> None:
    """None passes: it stands for "no limit" or "choose for me"."""
    if value is not None and not least <= value < float("inf"):
        raise BridgeError(f"{name} is {value!r}; expected a finite number, {least} or more.")


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
