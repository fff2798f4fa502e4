"""The JSON layouts of public caption sets: COCO, Karpathy and LLaVA."""

from collections.abc import Iterator
from itertools import chain, pairwise
from pathlib import Path, PurePosixPath
from typing import Any

from bridgelib.core.errors import BridgeError
from bridgelib.data.readers.tables import Rows, as_text, json_rows, read_json, table_records
from bridgelib.data.record import Reading, Record, given_split


def json_records(path: Path, reading: Reading) -> list[Record]:
    content = read_json(path)
    if not (isinstance(content, dict) and "images" in content):
        return row_records(json_rows(path, content), reading)
    layout, reader = ("COCO captions", _coco) if "annotations" in content else ("a Karpathy split", _karpathy)
    try:
        return list(reader(path.name, content))
    except (KeyError, TypeError, AttributeError) as error:
        raise BridgeError(f"{path.name} looks like {layout}, but a field is missing or wrong: {error}.") from error


def row_records(rows: Rows, reading: Reading) -> list[Record]:
    """LLaVA's conversations if the first row holds one, else a plain table."""
    remaining = iter(rows)
    if (first := next(remaining, None)) is None:
        return []
    rows = chain([first], remaining)
    if "conversations" in first[1]:
        return [record for where, row in rows for record in _llava(where, row, reading)]
    return list(table_records(rows, reading, "caption"))


def _coco(name: str, content: dict[str, Any]) -> Iterator[Record]:
    files = {str(image["id"]): image["file_name"] for image in content["images"]}
    for number, annotation in enumerate(content["annotations"], 1):
        where = f"{name}, annotation {number}"
        yield Record(
            where, as_text(where, files.get(str(annotation["image_id"]))), as_text(where, annotation["caption"])
        )


def _karpathy(name: str, content: dict[str, Any]) -> Iterator[Record]:
    for number, image in enumerate(content["images"], 1):
        where, file = f"{name}, image {number}", str(PurePosixPath(image.get("filepath") or "", image["filename"]))
        split = given_split(where, as_text(where, image.get("split")))
        for text in [sentence["raw"] for sentence in image["sentences"]] or [""]:
            yield Record(where, file, as_text(where, text), split=split)


def _llava(where: str, row: dict[str, Any], reading: Reading) -> list[Record]:
    """Each question and its answer stand alone, without the turns before them."""
    if not row.get("image"):
        reading.left_out.append(f"{where}: the conversation has no image.")
        return []
    try:
        turns = [(turn["from"].strip().lower(), as_text(where, turn["value"])) for turn in row["conversations"]]
    except (KeyError, TypeError, AttributeError) as error:
        raise BridgeError(f'{where}: each turn of "conversations" needs "from" and "value".') from error
    image, split = as_text(where, row["image"]), given_split(where, as_text(where, row.get("split")))
    return [
        Record(where, image, answer, question.replace("<image>", "").strip(), split)
        for (asker, question), (speaker, answer) in pairwise(turns)
        if asker in ("human", "user") and speaker in ("gpt", "assistant")
    ] or [Record(where, image, "")]
