"""JSON and JSON Lines: lists of records, objects keyed by image, and the layouts of public sets and tools."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from bridgelib.core.errors import BridgeError, first_line
from bridgelib.core.images import is_image_name
from bridgelib.data.readers.cells import as_list
from bridgelib.data.readers.columns import MissingColumn, Wanted
from bridgelib.data.record import OddRow, Reading, Row, Table
from bridgelib.data.split_names import split_mentioned, split_named

_VQA_HALVES = {"questions": "annotations", "annotations": "questions"}


def json_lines(path: Path, wanted: Wanted, reading: Reading) -> Iterator[Row]:
    with reading.open(path) as file:
        for number, line in enumerate(file, 1):
            if line.strip():
                where = f"{path.name}, line {number}"
                try:
                    yield where, _row(json.loads(line), wanted, reading)
                except (ValueError, RecursionError) as error:
                    yield where, OddRow(f"it is not valid JSON: {first_line(error)}")


def json_rows(path: Path, wanted: Wanted, reading: Reading) -> Table:
    content = _read(path, reading)
    match content:
        case list():
            return Table("a list of records", _records(path.name, content, wanted, reading))
        case {"images": list(), "annotations": list()}:
            kind, rows = "COCO captions", _coco(path.name, content, reading.role)
        case {"images": [{"sentences": _}, *_]}:
            kind, rows = "a Karpathy split", _karpathy(path.name, content)
        case {"questions": [{"question_id": _}, *_]} if not wanted.matches(reading.role, content["questions"][0]):
            kind, rows = "VQA", _vqa(path.name, content["questions"], _other_half(path, "questions", reading))
        case {"annotations": [{"question_id": _}, *_]} if "question" not in content["annotations"][0]:
            kind, rows = "VQA", _vqa(path.name, _other_half(path, "annotations", reading), content["annotations"])
        case dict():
            return _from_object(path, content, wanted, reading)
        case _:
            raise MissingColumn(f"{path.name} holds neither a list of records nor an object.", "image")
    return Table(kind, _with_clear_errors(path.name, kind, rows), usual_columns=True)


def _read(path: Path, reading: Reading, hook: Callable[[list[tuple[str, Any]]], Any] | None = None) -> Any:
    with reading.open(path) as file:
        text = file.read()
    try:
        return json.loads(text, object_pairs_hook=hook)
    except BridgeError:
        raise
    except (ValueError, RecursionError) as error:
        advice = "If it has a record on each line, name it .jsonl." if "Extra data" in str(error) else ""
        raise BridgeError(f"{path.name} is not valid JSON: {first_line(error)}. {advice}".strip()) from error


def _with_clear_errors(name: str, kind: str, rows: Iterator[Row]) -> Iterator[Row]:
    try:
        yield from rows
    except (KeyError, TypeError, AttributeError) as error:
        raise BridgeError(f"{name} looks like {kind}, but a field is missing or wrong: {error}.") from error


def _records(name: str, rows: list[Any], wanted: Wanted, reading: Reading) -> Iterator[Row]:
    return ((f"{name}, record {number}", _row(row, wanted, reading)) for number, row in enumerate(rows, 1))


def _row(row: Any, wanted: Wanted, reading: Reading) -> dict[str, Any] | OddRow:
    match row:
        case {"data": dict(data), "annotations": list(annotations)}:
            return _label_studio(data, annotations, wanted, reading.role)
        case dict():
            return row
    return OddRow(f"expected an object with named fields, not {str(row)[:60]}")


def _label_studio(data: dict[str, Any], annotations: list[Any], wanted: Wanted, role: str) -> dict[str, Any]:
    """A task's data, with a column for each control that was filled in."""
    field = "choices" if role == "label" else "text"
    controls: dict[str, list[Any]] = defaultdict(list)
    for annotation in annotations:
        if isinstance(annotation, dict) and not annotation.get("was_cancelled"):
            for result in as_list(annotation.get("result")):
                if isinstance(result, dict) and isinstance(value := result.get("value"), dict) and field in value:
                    controls[str(result.get("from_name"))] += as_list(value[field])
    if wanted.roles[role]:
        return data | controls
    # What the task came with, such as a model's guess, must not pass for what was annotated.
    data = {key: value for key, value in data.items() if not wanted.matches(role, [key])}
    return data | ({role: next(iter(controls.values()))} if len(controls) == 1 else controls)


def _from_object(path: Path, content: dict[str, Any], wanted: Wanted, reading: Reading) -> Table:
    """Columns, records under one key or under each split's name, the images of each class, or what each image has."""
    if wanted.count_in(list(content)) == len(wanted.required) and all(
        isinstance(one, dict | list) for one in content.values()
    ):
        columns = {
            name: dict(enumerate(cells)) if isinstance(cells, list) else cells for name, cells in content.items()
        }
        keys = dict.fromkeys(key for cells in columns.values() for key in cells)
        by_row = [{name: cells.get(key) for name, cells in columns.items()} for key in keys]
        return Table("columns, as pandas writes them", _records(path.name, by_row, wanted, reading))
    lists = {key: rows for key, rows in content.items() if isinstance(rows, list) and rows}
    tables = {key: rows for key, rows in lists.items() if isinstance(rows[0], dict) and not is_image_name(key)}
    if len(tables) > 1 and all(map(split_named, tables)):
        records = [{"split": key} | row if isinstance(row, dict) else row for key in tables for row in tables[key]]
        return Table("a list of records for each split", _records(path.name, records, wanted, reading))
    if len(tables) == 1:
        return Table("a list of records", _records(path.name, next(iter(tables.values())), wanted, reading))

    keyed_by_image = any(map(is_image_name, content))
    has_records = any(isinstance(value, dict) and wanted.matches("image", value) for value in content.values())
    if reading.guessing and not (keyed_by_image or has_records):
        raise MissingColumn(f"The keys of {path.name} are not images' names. If they are ids, name that file.", "image")
    _read(path, reading, partial(_without_repeats, path.name))
    image, text = (wanted.roles[role] or role for role in ("image", reading.role))
    if reading.role == "label" and not keyed_by_image and any(len(names) > 1 for names in lists.values()):
        members = ((key, name) for key, names in lists.items() for name in names)
        return Table(
            "each class's images", ((f'{path.name}, "{key}"', {image: name, text: key}) for key, name in members)
        )

    def row(key: str, value: Any) -> dict[str, Any]:
        if not isinstance(value, dict):
            return {image: key, text: value}
        return value if has_records and not keyed_by_image else value | {image: key}

    return Table(
        "an object keyed by image", ((f'{path.name}, "{key}"', row(key, value)) for key, value in content.items())
    )


def _without_repeats(name: str, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(unique := dict(pairs)) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise BridgeError(f'{name} has the key "{key}" twice, and one would be lost. Join their values in a list.')
    return unique


def _by_id(entries: list[dict[str, Any]], key: str, field: str) -> dict[str, set[str]]:
    """Merged files often use an id twice, so each id has a set."""
    found = defaultdict(set)
    for entry in entries:
        found[str(entry[key])].add(str(entry.get(field) or ""))
    return found


def _coco(name: str, content: dict[str, Any], role: str) -> Iterator[Row]:
    references = {"image": ("image_id", _by_id(content["images"], "id", "file_name"))}
    if role == "label" and content.get("categories"):
        references["label"] = ("category_id", _by_id(content["categories"], "id", "name"))
    for number, annotation in enumerate(content["annotations"], 1):
        row: dict[str, Any] | OddRow = dict(annotation)
        for column, (key, known) in references.items():
            if len(values := sorted(known[str(annotation.get(key))])) > 1:
                row = OddRow(f"the {key} {annotation[key]} is repeated: it stands for {' and '.join(values)}")
            elif isinstance(row, dict):
                row[column] = values
        yield f"{name}, annotation {number}", row


def _karpathy(name: str, content: dict[str, Any]) -> Iterator[Row]:
    for number, image in enumerate(content["images"], 1):
        file = image.get("filename") and str(PurePosixPath(image.get("filepath") or "", image["filename"]))
        yield (
            f"{name}, image {number}",
            {"image": file, "sentences": image.get("sentences"), "split": image.get("split")},
        )


def _other_half(path: Path, half: str, reading: Reading) -> list[dict[str, Any]]:
    """VQA keeps a split's questions in one file and their answers in another, beside it or in a folder beside its."""
    other, split = _VQA_HALVES[half], split_mentioned(path.name)
    places = [path.parent]
    if half in path.parent.name.lower():
        places += [path.parent.with_name(name) for name in reading.files.listing(path.parent.parent)]
    found = [
        place / name
        for place in dict.fromkeys(places)
        for name in reading.files.listing(place)
        if name.lower().endswith(".json") and other in name.lower() and split_mentioned(name) == split
    ]
    if not found:
        raise MissingColumn(f"{path.name} holds VQA {half}, and no file of their {other} is beside it.", "caption")
    content = _read(found[0], reading)
    if len(found) > 1 or not isinstance(content, dict) or not isinstance(content.get(other), list):
        names = ", ".join(file.name for file in found)
        raise BridgeError(f"{path.name} needs one file of VQA {other} beside it, and there is {names}.")
    return list(content[other])


def _vqa(name: str, questions: list[dict[str, Any]], annotations: list[dict[str, Any]]) -> Iterator[Row]:
    counts = Counter(entry["question_id"] for entry in questions) | Counter(one["question_id"] for one in annotations)
    answers = {one["question_id"]: one.get("answers") or one.get("multiple_choice_answer") for one in annotations}
    for entry in questions:
        key = entry["question_id"]
        row = {"image_id": entry["image_id"], "question": entry["question"], "answers": answers.get(key)}
        yield f"{name}, question {key}", row if counts[key] == 1 else OddRow("its question_id is repeated")
