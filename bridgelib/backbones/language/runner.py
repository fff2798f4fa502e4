"""What training and decoding ask of a language model, however it is run."""

from typing import Protocol

from torch import Tensor

from bridgelib.backbones.language.tree import Rows


class Decoding(Protocol):
    """Continuations of a batch of prefixes. Each prefix that is still open has the same number of beams."""

    logits: Tensor  # [prefixes * beams, vocabulary], for each beam's next token

    def advance(self, parents: Tensor, embeds: Tensor) -> None:
        """Append `embeds` [prefixes, beams, width] to the rows `parents` [prefixes, beams] of `logits`."""


class Runner(Protocol):
    @property
    def shares_prefixes(self) -> bool:
        """If false, each row must hold a single sequence."""

    def logits(self, rows: Rows) -> Tensor:
        """[wanted, vocabulary]"""

    def start(self, prefixes: Tensor) -> Decoding:
        """`prefixes` is [prefixes, length, width], without padding."""
