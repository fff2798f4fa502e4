"""`bridgelib ask`: answer a table of images and questions."""

import argparse
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from bridgelib.captioning.turns import Question
from bridgelib.core.errors import BridgeError
from bridgelib.core.output import print_error
from bridgelib.data.checks import row_fault, storable
from bridgelib.data.record import Reading, Record
from bridgelib.data.settings import DataSettings
from bridgelib.data.sources import Source, read_questions
from bridgelib.inference.printing import is_readable, load_captioner, print_rows, settle_device


def print_table(options: argparse.Namespace) -> int:
    """A row that cannot be answered is named on stderr and makes the exit code 1. The others are still answered."""
    with TemporaryDirectory(prefix="bridgelib-") as unpacked:
        source = read_questions(options.table, options.images, Reading("questions", DataSettings(), Path(unpacked)))
        if not (usable := _usable(source)):
            raise BridgeError(f"{options.table} has no row that can be answered.")
        settle_device(options)
        captioner, decoding = load_captioner(options)
        asked = [(str(row.path), Question(row.question, row.history)) for row in usable]
        rows = (
            (row.image, ({"question": row.question, "answer": answer}, f"{row.question}  {answer}"))
            for row, answer in zip(usable, captioner.answer_each(asked, **decoding), strict=True)
        )
        return print_rows(rows, [row.image for row in source.records], options)


def _usable(source: Source) -> list[Record]:
    readable, usable = cache(is_readable), []
    for record in source.records:
        if fault := row_fault(record, source):
            print_error(storable(fault))
        elif readable(Path(str(record.path))):
            usable.append(record)
    return usable
