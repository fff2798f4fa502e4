"""Which words an image's captions are likely to have, read from its pooled embedding.

The encoder was trained to put all that it knows of an image there, and a small connector passes on only part of it.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from bridgelib.captioning.search import Found, Hints

_LEAST_IMAGES, _MOST_TERMS = 3, 8192
_IMAGES_AT_ONCE, _MOST_NATS = 1024, 3.0
_PENALTIES = torch.logspace(-2, 3, 21, dtype=torch.float64)
_CONSENSUS_WEIGHT = 3.0  # docs/results.md has the trial that chose it.
_PAIR = 1 << 31  # more than any token's id


class Guide(NamedTuple):
    """For each term, the share of an image's captions that should have it. A term is a token, or two in a row."""

    terms: Tensor  # as `terms_of` numbers them, in order
    rarity: Tensor  # each term's inverse document frequency, and last that of any other term
    usual: Tensor  # each term's mean share
    centre: Tensor  # of the unit embeddings
    weight: Tensor  # [embedding's width, terms]
    nats: Tensor  # what a share of one counts for

    @classmethod
    def fit(cls, pooled: Tensor, captions: Sequence[Sequence[Sequence[int]]], loss: float) -> Guide | None:
        """By ridge regression. `captions` has each image's, as tokens without the end token. None if no token recurs.

        A share of one counts as much as the captioner's `loss`: a model that is sure of its words needs no guide.
        """
        spread = Counter(term for own in captions for term in sorted(set().union(*map(terms_of, own))))
        terms = sorted(term for term, images in spread.most_common(_MOST_TERMS) if images >= _LEAST_IMAGES)
        if not terms:
            return None
        units, columns = functional.normalize(pooled.double()), {term: place for place, term in enumerate(terms)}
        inputs = units - units.mean(0)
        products, sums, squares = inputs.new_zeros(inputs.shape[1], len(terms)), inputs.new_zeros(len(terms)), 0.0
        for start in range(0, len(inputs), _IMAGES_AT_ONCE):
            shares = _shares(captions[start : start + _IMAGES_AT_ONCE], columns)
            products += inputs[start : start + _IMAGES_AT_ONCE].T @ shares
            sums, squares = sums + shares.sum(0), squares + float(shares.square().sum())
        return cls(
            terms=torch.tensor(terms),
            rarity=(len(inputs) / torch.tensor([*(spread[term] for term in terms), 1])).log(),
            usual=(sums / len(inputs)).float(),
            centre=units.mean(0).float(),
            weight=_ridge(inputs, products, squares - float(sums.square().sum()) / len(inputs)).half(),
            nats=torch.tensor(min(loss, _MOST_NATS)),
        )

    def advice(self, pooled: Tensor, strengths: Tensor) -> Advice:
        """For each image, [images, width], at its own strength, [images]."""
        guide = Guide(*(part.to(pooled.device) for part in self))
        excess = (functional.normalize(pooled.float()) - guide.centre.float()) @ guide.weight.float()
        return Advice(guide, excess, strengths * guide.nats)


class Advice(NamedTuple):
    """What a guide expects of some images' captions."""

    guide: Guide
    excess: Tensor  # [images, terms]: how much larger each term's share is than usual
    nats: Tensor  # [images]

    @property
    def hints(self) -> Hints:
        """For the search."""
        single = self.guide.terms < _PAIR
        return Hints(self.guide.terms[single], self.nats[:, None] * self.excess[:, single])

    def ranked(self, image: int, captions: Sequence[Found]) -> list[Found]:
        """The best first, once each has gained by its consensus. The likeliest caption is short and vague."""
        weight = _CONSENSUS_WEIGHT * float(self.nats[image])
        shares = functional.pad(self.guide.usual + self.excess[image], (0, 1))
        expected = functional.normalize(shares * self.guide.rarity.float(), dim=0)
        gained = (Found(merit + weight * self._consensus(tokens, expected), tokens) for merit, tokens in captions)
        return sorted(gained, key=lambda found: -found.merit)

    def _consensus(self, caption: Sequence[int], expected: Tensor) -> float:
        """The cosine of its terms to the `expected` unit vector, both weighted by rarity."""
        terms, rarity = self.guide.terms, self.guide.rarity.float()
        own = terms.new_tensor(sorted(terms_of(caption)))
        columns = torch.searchsorted(terms, own)
        columns[terms[columns.clamp(max=len(terms) - 1)] != own] = len(terms)
        return float(functional.normalize(rarity[columns], dim=0) @ expected[columns])


def terms_of(tokens: Sequence[int]) -> set[int]:
    """A caption's tokens, and a number for each two in a row."""
    return {*tokens, *((first + 1) * _PAIR + second for first, second in pairwise(tokens))}


def _shares(captions: Sequence[Sequence[Sequence[int]]], columns: Mapping[int, int]) -> Tensor:
    shares = torch.zeros(len(captions), len(columns), dtype=torch.float64)
    for row, own in zip(shares.numpy(), captions, strict=True):
        for caption in own:
            row[[columns[term] for term in terms_of(caption) if term in columns]] += 1 / len(own)
    return shares


def _ridge(inputs: Tensor, products: Tensor, total: float) -> Tensor:
    """Generalised cross-validation chooses the penalty, so images that foretell no words give hardly any hints.

    `products` are the inputs' with the targets, and `total` is the targets' sum of squares about their mean.
    """
    variances, axes = torch.linalg.eigh(inputs.T @ inputs)
    along, inverses = axes.T @ products, 1 / (variances + _PENALTIES[:, None])
    residuals = total - (2 * inverses - variances * inverses.square()) @ along.square().sum(1)
    freedom = len(inputs) - 1 - (variances * inverses).sum(1)
    return axes @ (inverses[(residuals / freedom.square()).argmin(), :, None] * along)
