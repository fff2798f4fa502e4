"""Which words an image's captions are likely to have, read from its pooled embedding. The search takes them as hints.

The encoder was trained to put all that it knows of an image there, and a small connector passes on only part of it.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from bridgelib.captioning.search import Hints

_LEAST_IMAGES, _MOST_TOKENS = 3, 4096
_IMAGES_AT_ONCE, _MOST_NATS = 1024, 3.0
_PENALTIES = torch.logspace(-2, 3, 21, dtype=torch.float64)


class Guide(NamedTuple):
    """For each token, how much more of an image's captions than usual should have it, in nats."""

    tokens: Tensor
    centre: Tensor  # of the unit embeddings
    weight: Tensor  # [embedding's width, tokens]

    @classmethod
    def fit(cls, pooled: Tensor, captions: Sequence[Sequence[Collection[int]]], loss: float) -> "Guide | None":
        """By ridge regression. `captions` has each image's, as sets of tokens. None if no token recurs.

        A share of one counts as much as the captioner's `loss`: a model that is sure of its words needs no hints.
        """
        spread = Counter(token for own in captions for token in sorted(set().union(*own)))
        tokens = [token for token, images in spread.most_common(_MOST_TOKENS) if images >= _LEAST_IMAGES]
        if not tokens:
            return None
        units, columns = functional.normalize(pooled.double()), {token: place for place, token in enumerate(tokens)}
        inputs = units - units.mean(0)
        products, sums, squares = inputs.new_zeros(inputs.shape[1], len(tokens)), inputs.new_zeros(len(tokens)), 0.0
        for start in range(0, len(inputs), _IMAGES_AT_ONCE):
            shares = _shares(captions[start : start + _IMAGES_AT_ONCE], columns)
            products += inputs[start : start + _IMAGES_AT_ONCE].T @ shares
            sums, squares = sums + shares.sum(0), squares + float(shares.square().sum())
        weight = _ridge(inputs, products, squares - float(sums.square().sum()) / len(inputs))
        return cls(torch.tensor(tokens), units.mean(0).float(), (weight * min(loss, _MOST_NATS)).half())

    def hints(self, pooled: Tensor, strength: float | Tensor) -> Hints:
        tokens, centre, weight = (part.to(pooled.device) for part in self)
        return Hints(tokens, strength * (functional.normalize(pooled.float()) - centre.float()) @ weight.float())


def _shares(captions: Sequence[Sequence[Collection[int]]], columns: Mapping[int, int]) -> Tensor:
    shares = torch.zeros(len(captions), len(columns), dtype=torch.float64)
    for row, own in zip(shares.numpy(), captions, strict=True):
        for caption in own:
            row[[columns[token] for token in caption if token in columns]] += 1 / len(own)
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
