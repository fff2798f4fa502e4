"""Images that have their captions beside them, in a text file of the same name."""

import os
import re
from pathlib import Path

from bridgelib.core.errors import BridgeError
from bridgelib.core.images import is_image_name
from bridgelib.data.record import Reading, Record

TEXT_SUFFIXES = (".txt", ".caption")
# Signs that lines are one text: a blank line, a heading, a bullet, or a sentence that runs on in the next line.
_PROSE = re.compile(r"\n\s*\n|:\s*\n|\n\s*[-*•#] |\A[A-Z][^\n]*[\w,] *\n[a-z](?s:.*)[.!?]\Z")


def sidecars_of(names: list[str]) -> dict[str, str]:
    """Each image's text file, if it has one: a.txt or a.jpg.txt for a.jpg."""
    texts = {os.path.splitext(name)[0]: name for name in names if name.lower().endswith(TEXT_SUFFIXES)}
    found = {name: texts.get(name) or texts.get(os.path.splitext(name)[0]) for name in names if is_image_name(name)}
    return {image: text for image, text in found.items() if text}


def sidecar_records(folder: Path, images: list[str], sidecars: dict[str, str], reading: Reading) -> list[Record]:
    texts, faults = {}, {}
    for image, name in sidecars.items():
        try:
            with reading.open(folder / name) as file:
                texts[image] = file.read().strip()
        except (BridgeError, OSError) as error:
            faults[image] = str(error).rstrip(".")
    several = [text for text in texts.values() if "\n" in text]
    prose = 2 * sum(bool(_PROSE.search(text)) for text in several) > len(several)
    by_line = {"auto": not prose, "lines": True, "whole": False}[reading.settings.text_files]
    unit = "line" if by_line else "file"
    reading.layout.append(f"{folder.name}/: images with text files; each {unit} is a caption (data.text_files)")
    return [
        Record(f"{folder.name}/", image, caption, path=f"{folder}/{image}", fault=faults.get(image, ""))
        for image in images
        for caption in captions_in(texts.get(image, ""), by_line=by_line)
    ]


def captions_in(text: str, *, by_line: bool) -> list[str]:
    """At least one, which may be empty."""
    lines = text.strip().splitlines()
    return ([line.strip() for line in lines if line.strip()] if by_line else []) or ["\n".join(lines)]
