"""From rows of named cells, whatever file they came in, to records."""

import re
from collections.abc import Iterator
from typing import Any

from bridgelib.data.readers import conversations
from bridgelib.data.readers.cells import as_text, literal, one_image, unflattened
from bridgelib.data.readers.columns import MissingColumn, Wanted
from bridgelib.data.record import OddRow, Reading, Record, Table
from bridgelib.data.split_names import given_split

_MARKS = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False, "": False}
_SPLIT_MARK = re.compile(r"is[\W_]?(train|val|test)\w*", re.IGNORECASE)
SEVERAL_LABELS = "it has several labels, {}, and an image can have one"


class UnknownColumn(MissingColumn):
    """No row has the column. `rows` are there for whoever can make something else of them."""

    def __init__(self, missing: MissingColumn, rows: list[dict[str, Any]]) -> None:
        super().__init__(str(missing), missing.role)
        self.rows = rows


def table_records(name: str, table: Table, reading: Reading) -> list[Record]:
    """A row that cannot be used gives a record with its fault."""
    wanted, records = Wanted.of(reading).usual() if table.usual_columns else Wanted.of(reading), []
    columns: dict[tuple[str, ...], dict[str, list[str]] | MissingColumn] = {}  # by header: JSON's rows can differ
    lacking: list[tuple[str, dict[str, Any], MissingColumn]] = []
    how = ""
    for where, row in table.rows:
        try:
            if isinstance(row, OddRow):
                raise row
            if reading.role != "label" and (turns := conversations.turns_of(row)):
                how = how or "conversations"
                records += conversations.conversation_records(where, row, turns, wanted, reading)
                continue
            if (header := tuple(row)) not in columns:
                try:
                    columns[header] = wanted.find(name, row)
                except MissingColumn as missing:
                    columns[header] = missing
            if isinstance(found := columns[header], MissingColumn):
                lacking.append((where, {key: cell for key, cell in row.items() if _is_small(cell)}, found))
            else:
                how = how or ", ".join(f'{role} from "{" ".join(own)}"' for role, own in found.items() if own)
                records += _row_records(where, row, found, reading)
        except OddRow as error:
            records.append(Record(where, "", "", fault=str(error)))

    if lacking and not how:
        unknown = UnknownColumn(lacking[0][2], [row for _, row, _ in lacking])
        if unknown.role != "label" or wanted.roles["label"] or len(classes := _marked_columns(unknown.rows)) < 2:
            raise unknown
        labelled = ((where, row | {"label": _marked(row, classes)}) for where, row, _ in lacking)
        return records + table_records(name, Table(f"{table.kind} with a column for each class", labelled), reading)
    reading.layout.append(f"{name}: {table.kind}" + f"; {how}" * bool(how))
    return records + [Record(where, "", "", fault=f"it has no {missing.role}") for where, _, missing in lacking]


def _row_records(where: str, row: dict[str, Any], columns: dict[str, list[str]], reading: Reading) -> list[Record]:
    image, path = one_image([row[column] for column in columns["image"]], reading)
    question, split = (as_text(row[own[0]]) if (own := columns.get(role)) else "" for role in ("question", "split"))
    # A table that was once a CSV still has its lists as text. But in JSON, an answer may be meant to look like one.
    cells = [row[column] for column in columns[reading.role]]
    cells = [unflattened(cell) if isinstance(cell, str) and not question else cell for cell in cells]
    texts = [text for text in _texts(cells, reading.role) if text]
    if reading.role == "label" and len(labels := list(dict.fromkeys(texts))) > 1:
        raise OddRow(SEVERAL_LABELS.format(" and ".join(f'"{label}"' for label in labels)))
    return [Record(where, image, text, question, given_split(split, reading), path) for text in texts or [""]]


def _texts(cell: Any, role: str) -> Iterator[str]:
    """A cell may hold a list, and an entry may be a record, as in {"answer": "two", "answer_id": 1}."""
    if role == "label" and isinstance(cell, str) and cell.startswith(("[", "{")):
        cell = literal(cell)
    if isinstance(cell, dict) and (inner := Wanted({role: None}).matches(role, map(str, cell))):
        cell = [cell[key] for key in inner]
    if isinstance(cell, list):
        for entry in cell:
            yield from _texts(entry, role)
    else:
        yield as_text(cell)


def _is_small(cell: Any) -> bool:
    """Not an image's bytes, which must not pile up in memory."""
    return not isinstance(cell.get("bytes") if isinstance(cell, dict) else cell, bytes)


def _marked_columns(rows: list[dict[str, Any]]) -> list[str]:
    """The classes of a one-hot table. Beside other columns, those of 0 and 1 may only be facts about the image."""
    names = [column for column in rows[0] if column and not _SPLIT_MARK.fullmatch(column)]
    marked = [column for column in names if all(str(row.get(column, "")).strip().lower() in _MARKS for row in rows)]
    one_each = 2 * sum(len(_marked(row, marked)) == 1 for row in rows) > len(rows)
    return marked if one_each or len(marked) == len(names) - 1 else []


def _marked(row: dict[str, Any], classes: list[str]) -> list[str]:
    return [name for name in classes if _MARKS[str(row.get(name, "")).strip().lower()]]
