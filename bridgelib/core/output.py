"""Rows for a terminal, a program or a spreadsheet. In all three, users' text stays text."""

import csv
import io
import json
import re
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

# Control characters, line separators, and the marks that reverse the text after them.
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_FORMULA_STARTS = ("=", "+", "-", "@")
_BYTE_ORDER_MARK = "\ufeff"  # Without it, Excel does not read a CSV file as UTF-8.


def printable(text: str) -> str:
    """One line that cannot steer a terminal."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def print_error(error: object) -> None:
    print(f"bridgelib: {_printable_lines(str(error))}", file=sys.stderr)


def json_line(fields: Mapping[str, Any]) -> str:
    return _CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", json.dumps(fields, ensure_ascii=False))


def csv_lines(rows: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    """The first row's keys are the header."""
    for number, row in enumerate(rows):
        if not number:
            yield _BYTE_ORDER_MARK + ",".join(row)
        line = io.StringIO()
        csv.writer(line, quoting=csv.QUOTE_NONNUMERIC, lineterminator="").writerow(map(_cell, row.values()))
        yield line.getvalue()


def _cell(value: Any) -> Any:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    if not isinstance(value, str):
        return value
    runs = unicodedata.normalize("NFKC", value).lstrip().startswith(_FORMULA_STARTS)
    return "'" * runs + _printable_lines(value)


def _printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))
