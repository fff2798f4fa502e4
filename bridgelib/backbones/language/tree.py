"""Several sequences in one row: what they have in common at the start is computed once."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor


class TokenTree[Token: Hashable]:
    """`prefix` places that every sequence follows, then a trie of the sequences' tokens."""

    def __init__(self, prefix: int) -> None:
        self.prefix = prefix
        self.nodes: dict[tuple[int, Token], int] = {}  # (parent's place, token) -> place, in the order of places

    def __len__(self) -> int:
        return self.prefix + len(self.nodes)

    @property
    def tokens(self) -> list[Token]:
        return [token for _, token in self.nodes]

    def add(self, tokens: Iterable[Token]) -> list[int]:
        """The place of each token in the row."""
        places = [self.prefix - 1]
        for token in tokens:
            places.append(self.nodes.setdefault((places[-1], token), len(self)))
        return places[1:]


def visibility[Token: Hashable](trees: Sequence[TokenTree[Token]]) -> Tensor:
    """[rows, length, length]: a place sees itself and its ancestors. Padding sees itself alone."""
    length = max(map(len, trees))
    visible = np.tile(np.eye(length, dtype=bool), (len(trees), 1, 1))
    for row, tree in zip(visible, trees, strict=True):
        row[: tree.prefix, : tree.prefix] = np.tri(tree.prefix, dtype=bool)
        for (parent, _), place in tree.nodes.items():
            row[place] |= row[parent]
    return torch.from_numpy(visible)


@dataclass(frozen=True)
class Rows:
    """One forward pass's input, padded on the right."""

    embeds: Tensor  # [rows, length, width]
    visible: Tensor  # [rows, length, length], or more columns where earlier places are cached
    wanted: Tensor  # the places that need logits, counted through all rows

    @classmethod
    def of(cls, embeds: Tensor) -> Rows:
        """One sequence a row, without padding, of which the last place is wanted."""
        rows, length, _ = embeds.shape
        causal = embeds.new_ones(length, length, dtype=torch.bool).tril().expand(rows, -1, -1)
        return cls(embeds, causal, torch.arange(1, rows + 1, device=embeds.device) * length - 1)

    @property
    def positions(self) -> Tensor:
        return self.visible.sum(-1) - 1
