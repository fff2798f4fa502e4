"""CSV, TSV and their relatives, as people and spreadsheets save them."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bridgelib.core.errors import BridgeError
from bridgelib.core.images import SUFFIXES
from bridgelib.data.readers.columns import Wanted
from bridgelib.data.record import open_text

_SEPARATORS = ",\t;|"
_LINES_BEFORE_HEADER, _LONGEST_HEADER = 30, 10_000
_CAPTION_NUMBER = r"#\d+"  # Flickr's files have no header, and rows such as "1000268201.jpg#0<tab>A child"
_STARTS_WITH_IMAGE = re.compile(
    rf'^[^\n{_SEPARATORS}]+({"|".join(map(re.escape, SUFFIXES))})({_CAPTION_NUMBER})?"? *[{_SEPARATORS}]', re.I | re.M
)


@dataclass(frozen=True)
class _Layout:
    start: int  # lines before the data
    separator: str
    columns: list[str]
    headed: bool = True
    spaced: bool = False  # a space follows each separator


def delimited_rows(path: Path, wanted: Wanted) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row's place and its cells by column. Every cell stays text."""
    with open_text(path) as file:
        lines = list(file)
    layout = _find_layout(path, [line[:_LONGEST_HEADER] for line in lines[:_LINES_BEFORE_HEADER]], wanted)
    columns, width = layout.columns, len(layout.columns)
    ends_with_text = columns[-1] in wanted.find(path.name, columns).get("caption", ())

    for number, cells in _parse(path, lines, layout):
        where, cells = f"{path.name}, row {number}", _trimmed(cells)
        if not cells or [cell.strip() for cell in cells] == columns:
            continue
        if len(cells) > width:
            # Punctuation in an unquoted sentence has a space after it. A cell without a column has none.
            if not (ends_with_text and all(cell.startswith(" ") for cell in cells[width:])):
                raise BridgeError(
                    f"{where} has {len(cells)} cells for the {width} columns {', '.join(columns)}. "
                    f"Name each column in a header, and quote text that holds {layout.separator!r}."
                )
            cells[width - 1 :] = [layout.separator.join(cells[width - 1 :])]
        if not layout.headed:
            cells[0] = re.sub(rf"{_CAPTION_NUMBER}\s*$", "", cells[0])
        yield where, dict(zip(columns, cells + [""] * (width - len(cells)), strict=True))


def _find_layout(path: Path, top: list[str], wanted: Wanted) -> _Layout:
    """The header is the line that names most of the wanted columns, above any row of data."""
    first_row = next(
        ((number, found) for number, line in enumerate(top) if (found := _STARTS_WITH_IMAGE.match(line))), None
    )
    candidates = [
        _Layout(number, separator, _names(line, separator), spaced=separator in ",;" and f"{separator} " in line)
        for number, line in enumerate(top[: first_row[0]] if first_row else top, 1)
        for separator in _SEPARATORS
        if _names(line, separator)
    ]
    best = max(candidates, key=lambda layout: (len(layout.columns) > 1, wanted.count_in(layout.columns)), default=None)
    if first_row and not (best and len(best.columns) > 1):
        return _Layout(
            first_row[0], first_row[1][0][-1], [wanted.roles[role] or role for role in wanted.required], headed=False
        )
    if not best:
        raise BridgeError(f"{path.name} is empty.")
    return best


def _names(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in _trimmed(next(csv.reader([line], delimiter=separator, skipinitialspace=True), []))]


def _trimmed(cells: list[str]) -> list[str]:
    return cells[: max((place for place, cell in enumerate(cells, 1) if cell.strip()), default=0)]


def _parse(path: Path, lines: list[str], layout: _Layout) -> list[tuple[int, list[str]]]:
    lines, rows, number = lines[layout.start :], [], layout.start + 1
    reader = csv.reader(lines, delimiter=layout.separator, skipinitialspace=layout.spaced, strict=True)
    try:
        for cells in reader:
            if any(_STARTS_WITH_IMAGE.search(cell.partition("\n")[2]) for cell in cells):
                raise csv.Error("a quote opens here and swallows the next row")
            rows.append((number, cells))
            number = layout.start + reader.line_num + 1
    except csv.Error as error:
        if layout.separator in "\t|":  # Such files often quote nothing, and hold quotation marks as text.
            return list(enumerate((line.split(layout.separator) for line in lines), layout.start + 1))
        raise BridgeError(f"{path.name}, row {number}: {error}. Check the row's quotation marks and length.") from error
    return rows
