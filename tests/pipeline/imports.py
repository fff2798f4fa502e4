"""The project's files that a module can import, read from the source."""

import ast
from pathlib import Path

ROOT = Path(__file__).parents[2]


def file_of(module):
    stem = ROOT / module.replace(".", "/")
    return next((path for path in (stem.with_suffix(".py"), stem / "__init__.py") if path.is_file()), None)


def imported_by(path):
    """Imports inside functions count too."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            for alias in node.names:
                yield f"{node.module}.{alias.name}" if file_of(f"{node.module}.{alias.name}") else node.module


def closure(module):
    found, waiting = set(), [file_of(module)]
    while waiting:
        path = waiting.pop()
        if path and path not in found:
            found.add(path)
            waiting += map(file_of, imported_by(path))
    return {path.relative_to(ROOT) for path in found}
