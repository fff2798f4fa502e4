"""What a cell holds: text, a list, or an image."""

import ast
import base64
import json
import re
import warnings
from typing import Any, NamedTuple

from bridgelib.data.record import OddRow, Reading

_QUOTED = r"""(?:"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')"""
# NumPy prints a list without commas, and Python would read that as one long text.
_QUOTED_TEXTS = re.compile(rf"\[\s*(?:{_QUOTED}\s*,?\s*)*+\]|\((?:{_QUOTED},\s*)++{_QUOTED}?\)", re.DOTALL)
_INSIDE = "the image inside"


class Unpacked(NamedTuple):
    """An image that came inside another file."""

    name: str
    path: str


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, dict | list | bytes):
        raise OddRow(f"expected text, not {str(value)[:60]}")
    return "" if value is None or value != value else str(value)  # NaN is how pandas writes "empty"


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def literal(text: str) -> Any:
    """What `text` spells in JSON or in Python, else the text itself."""
    try:
        return json.loads(text)
    except ValueError, RecursionError:
        try:
            with warnings.catch_warnings(action="ignore"):  # of a backslash that escapes nothing
                return ast.literal_eval(text)
        except ValueError, SyntaxError, TypeError, RecursionError, MemoryError:
            return text


def unflattened(cell: str) -> Any:
    """CSV has no lists, so programs write one of texts or of records as text. Other text in brackets stays text."""
    if not (text := cell.strip()).startswith(("[", "(")):
        return cell
    if _QUOTED_TEXTS.fullmatch(text):
        return [literal(entry) for entry in re.findall(_QUOTED, text, re.DOTALL)]
    return records if text[1:].lstrip().startswith("{") and isinstance(records := literal(text), list) else cell


def one_image(cells: list[Any], reading: Reading) -> tuple[str, str | None]:
    """The name of the image that a row's cells give, and its file if the row holds the image itself."""
    images = [image for cell in cells for image in as_list(cell) if image or image == 0]
    if len(images) > 1:
        raise OddRow(f"it has {len(images)} images, and a row can have one")
    image = images[0] if images else ""
    if isinstance(image, str) and image.startswith("data:image/"):
        try:
            image = base64.b64decode(image.partition(",")[2])
        except ValueError as error:
            raise OddRow("its image is not valid base64") from error
    if isinstance(image, bytes):
        image = {"bytes": image}
    if isinstance(image, dict):  # Hugging Face's form
        name, content = as_text(image.get("path")), image.get("bytes")
        image = Unpacked(name or _INSIDE, reading.unpack(content)) if isinstance(content, bytes) else name
    return image if isinstance(image, Unpacked) else (as_text(image), None)
