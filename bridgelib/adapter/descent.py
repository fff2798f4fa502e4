"""Full-batch Adam on the adapter's loss, with the gradients written out.

Everything is laid out [classes, rows], so that the long axis is the contiguous one.
"""

import math

import numpy as np
import torch
from torch import Tensor

from bridgelib.adapter.adam import Adam
from bridgelib.core.linear import FrozenLinear


@torch.inference_mode()
def descend(
    start: dict[str, np.ndarray],
    shots: np.ndarray,
    labels: np.ndarray,
    anchors: np.ndarray,
    *,
    epochs: int,
    lr: float,
    temperature: float,
    weight_decay: float,
) -> tuple[dict[str, np.ndarray], float]:
    """The weights and temperature after `epochs` steps. A loss that is ever non-finite leaves them non-finite."""
    # All in one vector, whose last entry is the log of the temperature.
    flat = torch.cat(
        [*(torch.tensor(weight.T).flatten() for weight in start.values()), torch.tensor([math.log(temperature)])]
    ).float()
    gradient, adam = torch.zeros_like(flat), Adam([flat], lr)

    def parts(vector: Tensor) -> list[Tensor]:
        pieces = vector[:-1].split([weight.size for weight in start.values()])
        return [piece.view(weight.T.shape) for piece, weight in zip(pieces, start.values(), strict=True)]

    objective = (_Full if "W" in start else _Structured)(
        torch.tensor(shots), torch.tensor(labels), torch.tensor(anchors)
    )
    weights, gradients = parts(flat), parts(gradient)
    penalised, penalised_gradient, last, last_gradient = flat[:-1], gradient[:-1], flat[-1], gradient[-1]
    for _ in range(epochs):
        last_gradient.copy_(objective.fill(gradients, weights, last))
        penalised_gradient.add_(penalised, alpha=weight_decay)
        adam.step(gradient)
    return {name: weight.numpy().T.copy() for name, weight in zip(start, weights, strict=True)}, float(last.exp())


class _Objective:
    def __init__(self, shots: Tensor, labels: Tensor, anchors: Tensor) -> None:
        self.anchors, self.onto_shots, self.over_shots = anchors, FrozenLinear(shots), FrozenLinear(shots.T)
        self._labels, self._minus_ones = labels[None], -torch.ones(1, len(labels))

    def through_loss(self, products: Tensor, squares: Tensor, log_temperature: Tensor) -> tuple[Tensor, Tensor]:
        """From g·anchor [classes, rows] and |g|² [rows]. The loss's gradient overwrites `products`.

        Returns twice the gradient for `squares`, and the gradient for the log of the temperature.
        """
        scale = (squares * (2 * log_temperature).exp()).rsqrt_()
        logits = products.mul_(scale)
        errors = logits.softmax(0).scatter_add_(0, self._labels, self._minus_ones)
        along = logits.mul_(errors).sum(0).div_(-len(squares))
        torch.mul(errors, scale.div_(len(squares)), out=products)
        return along / squares, along.sum()


class _Structured(_Objective):
    """g = s⊙x + U Vᵀx, with s = 1 + diag. Its products and its length need only thin matrices, never g itself."""

    def __init__(self, shots: Tensor, labels: Tensor, anchors: Tensor) -> None:
        super().__init__(shots, labels, anchors)
        self._onto_squares, self._over_squares = FrozenLinear(shots.square()), FrozenLinear(shots.square().T)

    def fill(self, gradients: list[Tensor], weights: list[Tensor], log_temperature: Tensor) -> Tensor:
        diag, u, v = weights  # [dim], [rank, dim], [rank, dim]
        s, sizes = diag + 1, [len(self.anchors), len(u), len(u)]
        readers = torch.cat([self.anchors, u])  # what g is multiplied by
        overlaps = readers @ u.T
        stacked = self.onto_shots(torch.cat([readers * s, v]))
        products, along_u, z = stacked.split(sizes)  # of s⊙x with the anchors and with U; Vᵀx
        squares = self._onto_squares((s * s)[None])[0] + (along_u * z).sum(0)
        stacked[: len(readers)].addmm_(overlaps, z)  # now of g
        squares += (along_u * z).sum(0)

        stretch, temperature_gradient = self.through_loss(products, squares, log_temperature)
        pulled = z * stretch
        toward_u = torch.cat([products, pulled]) @ z.T
        z.copy_(along_u.mul_(stretch).addmm_(overlaps[: sizes[0]].T, products))
        along_u.copy_(pulled)
        by_readers, by_v = self.over_shots(stacked).split([len(readers), len(v)])
        torch.addcmul((by_readers * readers).sum(0), self._over_squares(stretch[None])[0], s, out=gradients[0])
        torch.addmm(by_readers[sizes[0] :] * s, toward_u.T, readers, out=gradients[1])
        gradients[2].copy_(by_v)
        return temperature_gradient


class _Full(_Objective):
    """g = x + W x"""

    def __init__(self, shots: Tensor, labels: Tensor, anchors: Tensor) -> None:
        super().__init__(shots, labels, anchors)
        self._shots = shots

    def fill(self, gradients: list[Tensor], weights: list[Tensor], log_temperature: Tensor) -> Tensor:
        mapped = torch.addmm(self._shots, self._shots, weights[0])
        products = self.anchors @ mapped.T
        stretch, temperature_gradient = self.through_loss(products, mapped.square().sum(1), log_temperature)
        torch.mm(self._shots.T, mapped.mul_(stretch[:, None]).addmm_(products.T, self.anchors), out=gradients[0])
        return temperature_gradient
