"""CSV, TSV and their relatives, and spreadsheets, as people save them."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bridgelib.core.errors import BridgeError, first_line
from bridgelib.core.images import SUFFIXES
from bridgelib.data.readers.cells import as_text, unflattened
from bridgelib.data.readers.columns import MissingColumn, Wanted
from bridgelib.data.record import OddRow, Reading, Row
from bridgelib.data.split_names import split_mentioned

_SEPARATORS = ",\t;|"
_LINES_BEFORE_HEADER, _LONGEST_HEADER = 30, 10_000
_CAPTION_NUMBER = r"#\d+"  # Flickr's files have no header, and rows such as "1000268201.jpg#0<tab>A child"
_IMAGE = rf'^[^\n{_SEPARATORS}]+?(?:{"|".join(map(re.escape, SUFFIXES))})(?:{_CAPTION_NUMBER})?"?'
_STARTS_WITH_IMAGE = re.compile(rf"{_IMAGE} *[{_SEPARATORS}]", re.IGNORECASE | re.MULTILINE)
HEADERLESS_ROW = re.compile(rf"({_IMAGE})(?: *([{_SEPARATORS}])| +(?=\S))(.*)", re.IGNORECASE)

# Past its limit the module fails as it does on a stray quote. A text that is too long is refused later, by its row.
csv.field_size_limit(2**31 - 1)


@dataclass(frozen=True)
class _Layout:
    start: int  # lines before the data
    separator: str
    columns: list[str]
    headed: bool = True
    spaced: bool = False  # a space follows each separator


def delimited_rows(path: Path, wanted: Wanted, reading: Reading) -> Iterator[Row]:
    with reading.open(path) as file:
        lines = list(file)
    layout = _find_layout(path.name, lines, wanted, _SEPARATORS)
    if not layout.headed and (title := "".join(lines[: layout.start]).strip()):
        reading.layout.append(f'{path.name}: "{title[:60]}" is taken for a title')
    return _named(path.name, _parse(path, lines, layout), layout, wanted)


def spreadsheet_rows(path: Path, wanted: Wanted, reading: Reading) -> Iterator[Row]:
    """From the sheet that has the wanted columns, or from a sheet for each split."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(reading.files.use(path)) as book:
            sheets = {name: _cells(book, name, merges=path.suffix.lower() != ".ods") for name in book.sheet_names}
    except CalamineError as error:
        raise BridgeError(f"{path.name} cannot be read as a spreadsheet: {first_line(error)}") from error
    grids = {name: grid for name, grid in sheets.items() if any(map(any, grid))}
    if not grids:
        raise BridgeError(f"{path.name} is empty.")
    layouts = {}
    for name, grid in grids.items():
        top = ["\t".join(" ".join(cell.split()) for cell in row) for row in grid[:_LINES_BEFORE_HEADER]]
        layouts[name] = _find_layout(path.name, top, wanted, "\t")
    most = max(wanted.count_in(layout.columns) for layout in layouts.values())
    used = [name for name, layout in layouts.items() if wanted.count_in(layout.columns) == most]
    if len(used) > 1 and most and not all(map(split_mentioned, used)):
        raise BridgeError(f"{path.name} has several tables: {', '.join(used)}. Save the one to use by itself.")
    for name in used:
        layout, split = layouts[name], split_mentioned(name) if len(used) > 1 else None
        numbered = enumerate(grids[name][layout.start :], layout.start + 1)
        for where, row in _named(f"{path.name}, {name}", numbered, layout, wanted):
            by_sheet = split and isinstance(row, dict) and not wanted.matches("split", row)
            yield where, row | {"split": split} if by_sheet else row  # type: ignore[operator]


def _cells(book: Any, name: str, *, merges: bool) -> list[list[str]]:
    """A cell that is merged down several rows, as an image's is beside its captions, stands in each of them."""
    sheet = book.get_sheet_by_name(name, load_merged_cells=merges)
    grid = [list(map(_as_shown, row)) for row in sheet.to_python(skip_empty_area=False)]
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if merges else ():
        for row in grid[top + 1 : bottom + 1]:
            row[left : left + 1] = grid[top][left : left + 1]
    return grid


def _as_shown(cell: Any) -> str:
    """A spreadsheet keeps 7 as 7.0."""
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else as_text(cell)


def _named(name: str, rows: Iterable[tuple[int, list[str]]], layout: _Layout, wanted: Wanted) -> Iterator[Row]:
    """Each row's place, and its cells by column."""
    columns, width = layout.columns, len(layout.columns)
    used = [column for role in wanted.roles for column in wanted.matches(role, columns)]
    if twice := [column for column in used if columns.count(column) > 1]:
        raise BridgeError(f'{name} has two columns named "{twice[0]}". Rename one.')
    ends_with_text = "caption" in wanted.roles and columns[-1] in wanted.matches("caption", columns)

    for number, cells in rows:
        where, cells = f"{name}, row {number}", _trimmed(cells)
        if not cells or (cells[0].strip() == columns[0] and [cell.strip() for cell in cells] == columns):
            continue
        if not layout.headed:
            if spaced := HEADERLESS_ROW.match(cells[0]):  # A space stands where the separator should.
                cells[:1] = spaced[1], spaced[3]
            cells[0] = re.sub(rf"{_CAPTION_NUMBER}\s*$", "", cells[0])
            if not ends_with_text and all(map(_is_number, cells[width:])) and not _is_number("".join(cells[1:2])):
                del cells[width:]  # a box after the label
        if len(cells) > width:
            # Punctuation in an unquoted sentence has a space after it. A cell without a column has none.
            if not (ends_with_text and all(cell.startswith(" ") for cell in cells[width:])):
                advice = f"Name each column in a header, and quote text that holds {layout.separator!r}"
                yield where, OddRow(f"it has {len(cells)} cells for the {width} columns {', '.join(columns)}. {advice}")
                continue
            cells[width - 1 :] = [layout.separator.join(cells[width - 1 :])]
        yield where, dict(zip(columns, [*map(unflattened, cells), *[""] * (width - len(cells))], strict=True))


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"\s*-?\d+(\.\d+)?\s*", cell))


def _find_layout(name: str, lines: list[str], wanted: Wanted, separators: str) -> _Layout:
    """The header is the line that names most of the wanted columns, above any row of data."""
    top = [line[:_LONGEST_HEADER] for line in lines[:_LINES_BEFORE_HEADER]]
    rows = {number: found for number, line in enumerate(top) if (found := HEADERLESS_ROW.match(line))}
    # A title may mention a file, so only a row with a true separator ends the search.
    end = min((number for number, found in rows.items() if found[2]), default=len(top))
    candidates = [
        _Layout(number, separator, _names(line, separator), spaced=separator in ",;" and f"{separator} " in line)
        for number, line in enumerate(top[:end], 1)
        for separator in separators
        if _names(line, separator) and number - 1 not in rows
    ]
    best = max(candidates, key=lambda layout: (len(layout.columns) > 1, wanted.count_in(layout.columns)), default=None)
    if best and (len(best.columns) > 1 or not rows):
        return best
    if not rows:
        raise MissingColumn(f"{name} is empty.", "image")
    separator = Counter(found[2] or "\t" for found in rows.values()).most_common(1)[0][0]
    start = min(rows)
    # Above the first row, a line that ends with an image's name is an odd row and no title.
    while start and re.fullmatch(_IMAGE, top[start - 1].strip(), re.IGNORECASE):
        start -= 1
    return _Layout(start, separator, [wanted.roles[role] or role for role in wanted.required], headed=False)


def _names(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in _trimmed(next(csv.reader([line], delimiter=separator, skipinitialspace=True), []))]


def _trimmed(cells: list[str]) -> list[str]:
    while cells and not cells[-1].strip():
        cells.pop()
    return cells


def _parse(path: Path, lines: list[str], layout: _Layout) -> list[tuple[int, list[str]]]:
    lines, rows, number = lines[layout.start :], [], layout.start + 1
    reader = csv.reader(lines, delimiter=layout.separator, skipinitialspace=layout.spaced, strict=True)
    try:
        for cells in reader:
            following = layout.start + reader.line_num + 1
            if following > number + 1 and any(_STARTS_WITH_IMAGE.search(cell.partition("\n")[2]) for cell in cells):
                raise csv.Error("a quote opens here and swallows the next row")
            rows.append((number, cells))
            number = following
    except csv.Error as error:
        if layout.separator in "\t|":  # Such files often quote nothing, and hold quotation marks as text.
            return list(enumerate((line.split(layout.separator) for line in lines), layout.start + 1))
        raise BridgeError(f"{path.name}, row {number}: {error}. Check the row's quotation marks.") from error
    return rows
