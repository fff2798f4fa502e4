"""Find the files that a table names, wherever it was written."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from bridgelib.core.errors import BridgeError
from bridgelib.core.files import Files, is_environment
from bridgelib.core.images import is_image_name
from bridgelib.data.record import Record
from bridgelib.data.split_names import split_mentioned, split_named

_DEEPEST = 5  # levels of folders that are searched
_ANNOTATION_FOLDERS = ("annotations", "captions", "labels", "metadata", "meta", "text", "questions", "splits", "lists")
# A folder that has a name or two by chance is told from a part of the set by how few of its files the table names.
_LEAST_RELATIVE_SHARE = 0.1
_ADDRESS = re.compile(r"(?:\w+://[^/]*)?/data/local-files/\?d=|\w+://[^/]*")  # Label Studio's, or any URL's start
_UPLOAD = re.compile(r"^[0-9a-f]{8}-")  # what Label Studio puts before an uploaded file's name
_WHOLE = 1000  # the agreement of a folder whose path ends with all of the written one

type Matches = dict[str, list[str]]  # for one name: each folder that has it, and the files there that it could mean


class Index:
    """Files by name. Windows and macOS ignore letter case and the form of accents, so tables made there do too."""

    def __init__(self, paths: Iterable[str] = ()) -> None:
        self.sizes: Counter[str] = Counter()
        self._files: dict[str | None, list[tuple[str, str]]] = defaultdict(list)  # all, and by their folder's name
        self._tables: dict[tuple[Callable[[str], str], str | None], dict[str, list[tuple[str, str]]]] = {}
        for folder, name in map(os.path.split, paths):
            self.add(folder, [name])

    def add(self, folder: str, names: list[str]) -> None:
        self.sizes[folder] += len(names)
        entries = [(folder, name) for name in names]
        for within in (None, _folded(os.path.basename(folder))):
            self._files[within] += entries
        self._tables.clear()

    def matches(self, name: str, within: str | None = None) -> Matches:
        """`within` keeps to folders of that name."""
        found = self._table(_folded, within).get(_folded(name))
        if not found and not is_image_name(name):
            digits = re.fullmatch(r"(\d+)(?:\.0)?", name)
            found = self._table(_stem, within).get(_folded(name))
            if digits and not found:
                found = self._table(_number, within).get(digits[1].lstrip("0"))
        elif not found and _UPLOAD.match(name):
            found = self._table(_as_uploaded, within).get(_as_uploaded(_UPLOAD.sub("", name)))
        matches: Matches = {}
        for folder, file in found or ():
            matches.setdefault(folder, []).append(file)
        return {folder: [name] if name in files else files for folder, files in matches.items()}

    def _table(self, key: Callable[[str], str], within: str | None) -> dict[str, list[tuple[str, str]]]:
        if (table := self._tables.get((key, within))) is None:
            table = self._tables[key, within] = defaultdict(list)
            for entry in self._files.get(within, ()):
                table[key(entry[1])].append(entry)
        return table


def _folded(name: str) -> str:
    return name.lower() if name.isascii() else unicodedata.normalize("NFKC", name).casefold()


def _as_uploaded(name: str) -> str:
    return re.sub(r"[^-\w.]", "", _folded(name).replace(" ", "_"))


def _stem(name: str) -> str:
    return _folded(os.path.splitext(name)[0]) if is_image_name(name) else "/"


def _number(name: str) -> str:
    """Of 0042.jpg, whose zeros a spreadsheet drops, and of COCO_val2014_000000000042.jpg."""
    found = re.fullmatch(r"(?:.*_(?=\d{12}$))?(\d+)", _stem(name))
    return found[1].lstrip("0") if found else "/"


def locate(records: list[Record], table: Path, images: Path | None, top: Path | None, files: Files) -> None:
    """Set each record's path, whether or not a file is there. `top` is the user's folder, if one was given."""
    home = images or table.parent
    waiting = [record for record in records if record.image and not record.path and not record.fault]
    paths = {name: os.path.normpath(os.path.join(home, name)) for name in {record.image for record in waiting}}
    if all(map(files.is_file, paths.values())):
        for record in waiting:
            record.path = paths[record.image]
        return

    bases = [str(home)] if images else [str(home), os.getcwd()]
    beside = not images and home.name.lower().endswith(_ANNOTATION_FOLDERS)
    written = {_written(name)[0] for name in paths}
    named = {os.path.normpath(os.path.join(base, folder)) for folder in written for base in bases}
    index = Index()
    for level in _levels(str(images or top or (home.parent if beside else home)), files):
        known = index.sizes.total() if index.sizes else None
        for folder in sorted({*level, *named} - index.sizes.keys()):
            index.add(folder, [name for name, is_folder in files.listing(folder).items() if not is_folder])
        if index.sizes.total() != known and match(waiting, index, table, home, files, anywhere=bool(images)):
            break
    if 2 * len(unclear := [record for record in waiting if record.fault]) > len(waiting):
        raise BridgeError(f"{unclear[0].where}: {unclear[0].fault}. Most rows are as unclear. Set data.images.")


def _levels(top: str, files: Files) -> Iterator[list[str]]:
    """Nearest first, so that a table in a large folder costs a look at its neighbours alone."""
    level, visited = [top], {os.path.realpath(top)}
    for _ in range(_DEEPEST):
        yield level
        parents = {folder: names for folder in level if not is_environment(names := files.listing(folder))}
        level = []
        for path in (f"{folder}/{name}" for folder, names in parents.items() for name in names if names[name]):
            if (real := os.path.realpath(path)) not in visited:
                visited.add(real)
                level.append(path)
        if not level:
            return


def match(records: list[Record], index: Index, table: Path, home: Path, files: Files, *, anywhere: bool) -> bool:
    """Give each record its file among `index`. Returns whether all are in folders that agree with their paths.

    With `anywhere`, a relative path may be found in a folder of another name, as one from another machine always may.
    """
    groups: dict[str, list[tuple[Record, str]]] = defaultdict(list)  # by their written folder
    for record in records:
        folder, name = _written(record.image)
        groups[folder].append((record, name))
    settled, claims = True, defaultdict(set)
    for written, members in groups.items():
        names = _look_up({name for _, name in members}, written, index)
        hits = Counter(folder for matches in names.values() for folder in matches)
        fit = {folder: _agreement(written, folder, str(home), anywhere) for folder in hits}
        best = max(fit.values(), default=-1)
        folders = _parts_of_the_set({folder: hits[folder] for folder in hits if fit[folder] == best >= 0}, index)
        rivals = any(len(matches.keys() & folders) > 1 for matches in names.values())
        preferred = cache(partial(_preferred, folders, table, str(home) if 2 * hits[str(home)] > len(names) else None))
        labels = {_folded(os.path.basename(folder)) for folder in folders}
        for record, name in members:
            label = _folded(record.text)
            among = preferred(record.split, label if label in labels else "") if rivals else folders
            found = {folder: names[name][folder] for folder in names[name].keys() & among.keys()}
            _assign(record, found, os.path.join(next(iter(among), None) or home / written, name), home, files)
            settled &= bool(found) and best >= _WHOLE
            claims[str(record.path)].add((best, _folded(written)))
    _drop_rival_claims(groups, claims)
    return settled


def _look_up(names: set[str], written: str, index: Index) -> dict[str, Matches]:
    """Folders of the written name come first. Many others may have a file called 0.jpg."""
    found = {name: index.matches(name, _folded(os.path.basename(written))) for name in names} if written else {}
    return found if any(found.values()) else {name: index.matches(name) for name in names}


def _assign(record: Record, found: Matches, expected: str, home: Path, files: Files) -> None:
    """Of several files, any will do if they have the same bytes."""
    paths = sorted(f"{folder}/{file}" for folder, own in found.items() for file in own)
    record.path, record.fault = paths[0] if paths else expected, ""
    if len(paths) > 1 and len(set(map(files.content_hash, paths))) > 1:
        choices = " or ".join(os.path.relpath(path, home) for path in paths[:3])
        record.fault = f'"{record.image}" could be {choices}'


def _written(image: str) -> tuple[str, str]:
    """The folder and the name in a table's cell, with forward slashes."""
    if found := _ADDRESS.match(image):
        image = "/" + unquote(image[found.end() :].partition("?")[0]).lstrip("/")
    folder, _, name = image.replace("\\", "/").rpartition("/")
    return "" if (folder := os.path.normpath(folder)) == "." else folder, name


def _agreement(written: str, folder: str, home: str, anywhere: bool) -> int:
    """How many of the written folder's last parts a real one shares, or -1 if it cannot be the one that was meant."""
    ours, theirs = (_folded(path).strip("/").split("/")[::-1] for path in (written, folder))
    if not written:
        return _WHOLE
    if folder == os.path.normpath(os.path.join(home, written)):
        return _WHOLE + 1
    shared = len(list(takewhile(bool, map(str.__eq__, ours, theirs, strict=False))))
    if shared:
        return _WHOLE if shared == len(ours) else shared
    splits = {split_named(ours[0]), split_named(theirs[0])}
    foreign = written.startswith(("/", "..")) or written[1:2] == ":"
    return 0 if (anywhere or foreign or folder == home) and (len(splits) == 1 or None in splits) else -1


def _parts_of_the_set(hits: dict[str, int], index: Index) -> dict[str, None]:
    """The folders, fullest first, but for those that have a name by chance."""
    ranked = sorted(hits, key=lambda folder: (-hits[folder], folder))
    shares = [hits[folder] / index.sizes[folder] for folder in ranked]
    return dict.fromkeys(
        folder
        for folder, share in zip(ranked, shares, strict=True)
        if share >= _LEAST_RELATIVE_SHARE * shares[0] or hits[folder] >= _LEAST_RELATIVE_SHARE * hits[ranked[0]] > 1
    )


def _preferred(
    folders: dict[str, None], table: Path, usual: str | None, split: str | None, label: str
) -> dict[str, None]:
    """Where folders share names, the row and the table say which is meant. How many files each has says nothing."""
    named_split, top = split_mentioned(table.name), os.path.commonpath(list(folders))

    def is_of(split: str | None, folder: Path) -> bool:
        return bool(split) and split == split_mentioned(folder.relative_to(top).as_posix())

    hints: list[Callable[[Path], object]] = [
        lambda folder: _folded(folder.name) == label,
        partial(is_of, split),
        lambda folder: table.stem.lower().endswith(folder.name.lower()),  # as val2017/ goes with captions_val2017.json
        partial(is_of, named_split),
        lambda folder: str(folder) == usual,
        lambda folder: folder.name.lower() == "images",
    ]
    for hint in hints:
        folders = {folder: None for folder in folders if hint(Path(folder))} or folders
    return folders


def _drop_rival_claims(groups: dict[str, list[tuple[Record, str]]], claims: dict[str, set[tuple[int, str]]]) -> None:
    """cats/1.jpg and dogs/1.jpg cannot both be one file. It goes to the path that agrees best with its own."""
    for written, members in groups.items():
        for record, _ in members:
            if len(rivals := claims[str(record.path)]) > 1:
                own = max(fit for fit, folder in rivals if folder == _folded(written))
                if own < _WHOLE and sum(fit >= own for fit, _ in rivals) > 1:
                    record.fault = f'"{record.image}" is not here, and the file of that name fits another row as well'
