"""The pieces of text that have a meaning of their own for a language model, numbered as they are met."""

from functools import cache

import torch
from torch import Tensor

from bridgelib.backbones.language.model import LanguageModel
from bridgelib.backbones.language.template import tokenize
from bridgelib.backbones.language.words import words


class Vocabulary:
    """A piece is a token, or a whole word where the tokenizer spells it out: a letter tells nothing of an image."""

    def __init__(self, lm: LanguageModel) -> None:
        self._lm, self._of_word = lm, cache(self._split)
        self._numbers: dict[tuple[int, ...], int] = {}

    def pieces(self, text: str) -> list[int]:
        return [piece for word in words(text) for piece in self._of_word(word)]

    def embed(self, pieces: Tensor) -> Tensor:
        """[pieces, width]: the mean of each one's tokens."""
        tokens = list(self._numbers)
        embeds = torch.empty(len(pieces), self._lm.width, device=self._lm.runtime.device)
        for row, piece in enumerate(pieces.tolist()):
            embeds[row] = self._lm.embed(torch.tensor(tokens[piece])).mean(0)
        return embeds

    def _split(self, word: str) -> list[int]:
        ids = tokenize(self._lm.tokenizer, f" {word}")  # as it is in the middle of a sentence
        pieces = [tuple(ids)] if 2 * len(ids) > len(word) else [(token,) for token in ids]
        return [self._numbers.setdefault(piece, len(self._numbers)) for piece in pieces]
