"""Small data sets, written from a description of their files."""

import io
import json
import os
import tarfile
import zlib

from bridgelib.core.images import is_image_name
from bridgelib.data.prepare import prepare_path
from bridgelib.data.settings import Columns, DataSettings
from tests.tiny import picture


def png(name):
    """Another picture for each name."""
    picture(zlib.crc32(os.fsencode(name))).save(content := io.BytesIO(), "PNG")
    return content.getvalue()


def content_of(name, value):
    if value is None:
        return png(name) if is_image_name(name) else b""
    return value if isinstance(value, bytes) else (value if isinstance(value, str) else json.dumps(value)).encode()


def images(*folders, count=3, name="{}.png"):
    return {f"{folder}/{name.format(n)}".lstrip("/"): None for folder in folders for n in range(count)}


def write(folder, files):
    for name, value in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content_of(name, value))
    return folder


def tar(members, mode="w"):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode=mode) as archive:
        for name, value in members.items() if isinstance(members, dict) else members:
            (member := tarfile.TarInfo(name)).size = len(data := content_of(name, value))
            archive.addfile(member, io.BytesIO(data))
    return content.getvalue()


def lines(rows):
    return "".join(f"{row if isinstance(row, str) else json.dumps(row)}\n" for row in rows)


def read(task, folder, source="", columns=None, **settings):
    for key in settings.keys() & {"images", "class_names", "unlabelled"}:
        settings[key] = str(folder / settings[key])
    settings = DataSettings(**{task: str(folder / source)}, **settings, columns=Columns(**columns or {}))
    return prepare_path(task, folder / source, settings, folder.with_name(f"{folder.name}-unpacked"))


def name_of(record, folder):
    return record.image if "-unpacked/" in record.path else os.path.relpath(record.path, folder)
