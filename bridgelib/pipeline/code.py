"""Digests of the code behind a result: the syntax of all that it imports, and the packages that decide its numbers."""

import ast
import sys
from collections.abc import Collection
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from bridgelib.core.files import Files
from bridgelib.core.formats import digest
from bridgelib.pipeline.memo import Memo
from bridgelib.pipeline.paths import PACKAGE, TEMPLATE

# By the name that is imported.
COMPUTING = {
    "PIL": ["pillow"],
    "pi_heif": ["pi-heif"],
    "python_calamine": ["python-calamine"],
    "sklearn": ["scikit-learn"],
    "transformers": ["transformers", "tokenizers"],
    **{name: [name] for name in ("jinja2", "matplotlib", "numpy", "pyarrow", "regex", "safetensors", "scipy")},
    "tokenizers": ["tokenizers"],
    "torch": ["torch"],
}
# These carry settings, messages and records, and change no result.
_PLUMBING = ("bridgelib.pipeline.", "bridgelib.core.errors", "bridgelib.core.progress", "bridgelib.core.program")
_STEPS = "bridgelib.pipeline.steps."
# Extraction imports these to find, share out and store its work. None of them changes an image's features.
_NOT_ENCODING = (
    "bridgelib.backbones.pinning", "bridgelib.backbones.encoder.settings",
    "bridgelib.core.distributed", "bridgelib.core.formats", "bridgelib.core.memory", "bridgelib.core.settings",
    "bridgelib.backbones.encoder.cost", "bridgelib.core.speed", "bridgelib.backbones.presets",
    "bridgelib.data.features.store", "pyarrow", "tokenizers",
)  # fmt: skip

type Modules = dict[str, tuple[str, list[str]]]  # each one's digest, and what it imports


def code_digest(root: str, modules: Modules, without: Collection[str] = ()) -> dict[str, Any]:
    """Of the module `root` and all that it can import, but for the modules and packages in `without`."""
    found, waiting = set(), [root]
    while waiting:
        name = waiting.pop()
        plumbing = name.startswith(_PLUMBING) and not name.startswith(_STEPS)
        if name not in found and name not in without and not plumbing:
            found.add(name)
            waiting += modules[name][1] if name in modules else []
    packages = {package for name in found for package in COMPUTING.get(name, ()) if package not in without}
    return {
        "code": digest({name: modules[name][0] for name in found if name in modules}),
        "packages": {package: release_of(package) for package in sorted(packages)},
    }


def encoding_key() -> str:
    """Images are encoded again only when this changes, or the encoder's settings do."""
    return digest(code_digest("bridgelib.data.features.extraction", read_modules(), _NOT_ENCODING))[:16]


@cache
def installed_version(package: str) -> str:
    """Empty if it is not installed."""
    return next((found.version for found in metadata.distributions(name=package)), "")


def release_of(package: str) -> str:
    """Its version without a build's tag such as +cpu, so that a pinned requirement is one thing on every machine."""
    return installed_version(package).partition("+")[0]


def read_modules() -> Modules:
    """The library's and the stages', as they are on the disk now."""

    def read(files: Files) -> Modules:
        sources = {
            f"{package}.{name.removesuffix('.py').replace('/', '.')}": files.use(folder / name)
            for package, folder in {"bridgelib": PACKAGE, "stages": TEMPLATE / "stages"}.items()
            for name in _scripts(folder, files)
        }
        return {name: _described(path, sources.keys(), files) for name, path in sources.items()}

    return dict(Memo("code", str(PACKAGE)).recall(sys.version, read))


def _scripts(folder: Path, files: Files) -> list[str]:
    found = []
    for name, is_folder in files.listing(folder).items():
        if not name.startswith("_"):
            found += [f"{name}/{inner}" for inner in _scripts(folder / name, files)] if is_folder else [name]
    return [name for name in found if name.endswith(".py")]


def _described(path: Path, known: Collection[str], files: Files) -> tuple[str, list[str]]:
    """Imports inside functions count too, and so does a folder of templates that the module names."""
    try:
        tree = ast.parse(path.read_bytes())
    except SyntaxError as error:  # Python reports it in the stages that import this.
        return str(error.msg), []
    imported, templates, folder = set(), {}, path.with_name("templates")
    for node in ast.walk(tree):
        match node:
            case ast.Import():
                imported |= {alias.name for alias in node.names}
            case ast.ImportFrom():
                inner = (f"{node.module}.{alias.name}" for alias in node.names)
                imported |= {name if name in known else str(node.module) for name in inner}
            case ast.Constant(value="templates") if files.is_folder(folder):
                templates = {name: files.content_hash(folder / name) for name in files.under(folder)}
    modules_and_packages = {name if name in known else name.partition(".")[0] for name in imported}
    return digest([_syntax(tree), templates]), sorted(modules_and_packages)


def _syntax(node: Any) -> Any:
    """Without docstrings, and without the empty fields that each new Python adds to its nodes."""
    if isinstance(node, list):
        return [
            _syntax(item) for item in node if not (isinstance(item, ast.Expr) and isinstance(item.value, ast.Constant))
        ]
    if isinstance(node, ast.AST):
        fields = ((name, _syntax(value)) for name, value in ast.iter_fields(node) if value is not None)
        return [type(node).__name__, {name: value for name, value in fields if value != []}]
    return repr(node)
