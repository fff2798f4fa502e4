"""Edit a YAML mapping as lines of text, so that all that is not edited stays as its owner wrote it."""

import textwrap
from collections.abc import Sequence
from typing import Any

import yaml


class YamlText:
    def __init__(self, text: str) -> None:
        self.lines = (text if text.endswith("\n") else f"{text}\n").splitlines(keepends=True)

    def __str__(self) -> str:
        return "".join(self.lines)

    def spans(self, parents: Sequence[str]) -> dict[str, slice]:
        """The lines of each key below `parents`, without the comments and empty lines between the keys."""
        node: Any = yaml.compose(str(self))
        end = len(self.lines)
        if parents:
            end = self.spans(parents[:-1])[parents[-1]].stop
            for parent in parents:
                node = next(value for key, value in node.value if key.value == parent)
        starts = {key.value: key.start_mark.line for key, _ in node.value}
        spans = {}
        for (name, start), stop in zip(starts.items(), [*list(starts.values())[1:], end], strict=True):
            while stop > start + 1 and self.lines[stop - 1].strip()[:1] in ("", "#"):
                stop -= 1
            spans[name] = slice(start, stop)
        return spans

    def block(self, parents: Sequence[str], key: str) -> str:
        return textwrap.dedent("".join(self.lines[self.spans(parents)[key]]))

    def replace(self, parents: Sequence[str], key: str, block: str) -> None:
        self.replace_lines(self.spans(parents)[key], block)

    def set_value(self, parents: Sequence[str], key: str, value: str | float | None) -> None:
        """Of a setting that stands on one line. Any comment beside it stays."""
        node: Any = yaml.compose(str(self))
        for name in (*parents, key):
            node = next(own for named, own in node.value if named.value == name)
        line, text = self.lines[node.start_mark.line], yaml.safe_dump([value], default_flow_style=True).strip("[]\n")
        width = node.end_mark.column - node.start_mark.column if "#" in line else 0
        self.lines[node.start_mark.line] = (
            line[: node.start_mark.column] + text.ljust(width) + line[node.end_mark.column :]
        )

    def replace_lines(self, span: slice, block: str) -> None:
        self.lines[span] = self._indented(block, span.start)

    def insert(self, parents: Sequence[str], after: str | None, block: str) -> None:
        """After the key `after`, or first."""
        spans = self.spans(parents)
        first = next(iter(spans.values())).start
        if parents and first == self.spans(parents[:-1])[parents[-1]].start:  # {a: 1} becomes a line a key.
            values = yaml.safe_load(self.block(parents[:-1], parents[-1]))
            self.replace(parents[:-1], parents[-1], yaml.safe_dump(values, sort_keys=False, allow_unicode=True))
            return self.insert(parents, after, block)
        place = spans[after].stop if after else self.spans(parents[:-1])[parents[-1]].start + 1 if parents else 0
        self.lines[place:place] = self._indented(block, first)
        return None

    def _indented(self, block: str, like: int) -> list[str]:
        line = self.lines[like]
        return textwrap.indent(block, line[: len(line) - len(line.lstrip())]).splitlines(keepends=True)
