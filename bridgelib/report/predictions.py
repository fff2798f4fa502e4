"""The table of each held-out image's prediction."""

import csv
import io
import re
from pathlib import Path

from bridgelib.core.formats import write_bytes
from bridgelib.report.findings import ClassFindings

_COLUMNS = ("image", "label", "prediction", "score", "novelty", "unlike_any_shot")
_FORMULA = re.compile(r"[=@\t\r]|[-+](?![\d.]*$)")


def write_predictions(found: ClassFindings | None, path: Path) -> None:
    table = csv.writer(text := io.StringIO())
    table.writerow(_COLUMNS)
    if found:
        files = {image.hash: image.file for image in found.corpus.images}
        rows = zip(*(found.results["predictions"].get(name, ()) for name in _COLUMNS), strict=True)
        table.writerows(map(_as_text, row) for row in sorted((files[image], *cells) for image, *cells in rows))
    write_bytes(path, text.getvalue().encode())


def _as_text(cell: object) -> object:
    """A spreadsheet would run a label that looks like a formula."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
