"""CSV, TSV and their relatives, as people and spreadsheets save them."""

import csv
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from bridgelib.basics.errors import BridgeError
from bridgelib.corpus.readers.columns import Wanted
from bridgelib.corpus.record import open_text
from bridgelib.images import SUFFIXES

_SEPARATORS = ",\t;|"
_LINES_BEFORE_HEADER = 30
_STARTS_WITH_IMAGE = re.compile(
    rf'^[^\n{_SEPARATORS}]+({"|".join(map(re.escape, SUFFIXES))})"?[{_SEPARATORS}]', re.I | re.M
)


def delimited_rows(path: Path, wanted: Wanted) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row's place and its cells by column. Every cell stays text."""
    with open_text(path) as file:
        top = list(islice(file, _LINES_BEFORE_HEADER))
        start, separator, header = _find_header(path, top, wanted)
        columns = wanted.find(path.name, header)
        lines = list(chain(top[start:], file))
    free_text = header[-1] in columns.get("caption", ())
    spaced = bool(start) and separator in ",;" and f"{separator} " in top[start - 1]

    for offset, cells in _parse(path, lines, start, separator, spaced):
        where = f"{path.name}, row {offset}"
        while cells and not cells[-1].strip():
            cells.pop()
        if not cells or [cell.strip() for cell in cells] == header:
            continue
        if len(cells) > len(header):
            if not (free_text and start):
                raise BridgeError(
                    f'{where} has {len(cells)} cells for {len(header)} columns. Quote text that holds "{separator}".'
                )
            cells[len(header) - 1 :] = [(separator + " " * spaced).join(cells[len(header) - 1 :])]
        yield where, dict(zip(header, cells + [""] * (len(header) - len(cells)), strict=True))


def _find_header(path: Path, top: list[str], wanted: Wanted) -> tuple[int, str, list[str]]:
    """The number of lines before the data, the separator, and the column names."""
    candidates = [
        (
            number,
            separator,
            [
                cell.strip()
                for cell in next(
                    csv.reader([line[:10_000].rstrip(f"{separator} \n")], delimiter=separator, skipinitialspace=True),
                    [],
                )
            ],
        )
        for number, line in enumerate(top, 1)
        for separator in _SEPARATORS
        if line.strip()
    ]
    if not candidates:
        raise BridgeError(f"{path.name} is empty.")
    best = max(candidates, key=lambda candidate: (wanted.count_in(candidate[2]), len(candidate[2]) > 1))
    if not wanted.count_in(best[2]) and (first := _STARTS_WITH_IMAGE.match("".join(top).lstrip())):
        return 0, first[0][-1], wanted.required  # no header: an image, then its text
    return best


def _parse(path: Path, lines: list[str], start: int, separator: str, spaced: bool) -> list[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=spaced, strict=True)
    rows, number = [], start + 1
    try:
        for cells in reader:
            if any(_STARTS_WITH_IMAGE.search(cell.partition("\n")[2]) for cell in cells):
                raise csv.Error("a quote opens here and swallows the next row")
            rows.append((number, cells))
            number = start + reader.line_num + 1
    except csv.Error as error:
        if separator in "\t|":  # Files with these separators often quote nothing, and hold quotation marks as text.
            return [(number, line.rstrip("\n").split(separator)) for number, line in enumerate(lines, start + 1)]
        raise BridgeError(f"{path.name}, row {number}: {error}. Check the row's quotation marks and length.") from error
    return rows
