"""Find every bad row and image at once, before any long work."""

import os
import re
from collections.abc import Container

from bridgelib.core.errors import BridgeError
from bridgelib.data.record import Record
from bridgelib.data.sources import Source

MAX_TEXT_CHARACTERS = 10_000
_PROBLEMS_SHOWN = 50
_SURROGATE = re.compile("[\ud800-\udfff]")  # half of a character, or a byte of a file's name that is not UTF-8


def image_fault(record: Record, hashes: Container[str]) -> str | None:
    if record.fault:
        return f"{record.where}: {record.fault}.".replace(f"{record.where}: it ", f"{record.where} ", 1)
    if not record.path:
        return f"{record.where} names no image."
    if record.path not in hashes:
        if os.path.exists(record.path):
            return f'{record.where}: "{record.image}" is not a file that can be read.'
        return f'{record.where}: "{record.image}" is not in {os.path.basename(os.path.dirname(record.path))}/.'
    return None


def row_fault(record: Record, source: Source) -> str | None:
    if fault := image_fault(record, source.hashes):
        return fault
    if _SURROGATE.search(name := source.file(str(record.path))):
        return f'{record.where}: the name "{name}" is not UTF-8. Rename the file or its folder.'
    if not record.text:
        return f'{record.where}: "{record.image}" has no {source.reading.role}.'
    if (length := len(record.text) + len(record.question)) > MAX_TEXT_CHARACTERS:
        return f"{record.where}: the text has {length:,} characters; the limit is {MAX_TEXT_CHARACTERS:,}."
    if found := _SURROGATE.search("".join([record.text, record.question, *map("".join, record.history)])):
        return f"{record.where}: the text holds {found[0]}, which is half of a character."
    return None


def storable(message: str) -> str:
    """With escapes in place of what UTF-8 cannot hold."""
    return message.encode(errors="backslashreplace").decode()


def refusal(problems: list[str]) -> BridgeError:
    more = [f"... and {len(problems) - _PROBLEMS_SHOWN} more."] * (len(problems) > _PROBLEMS_SHOWN)
    elsewhere = ", set data.images if the images are elsewhere," * any('" is not in ' in one for one in problems)
    advice = f"Put these right{elsewhere} or set data.on_error=skip."
    return BridgeError(storable("\n".join([*problems[:_PROBLEMS_SHOWN], *more, advice])))
