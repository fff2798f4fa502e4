"""Adam in one fused kernel. torch's class for it takes a second or two to import its compiler."""

from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

_USUAL = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False, "maximize": False}


class Adam:
    def __init__(self, weights: list[Tensor], lr: float, weight_decay: float = 0.0) -> None:
        self._weights = weights
        self._settings: dict[str, Any] = _USUAL | {"lr": lr, "weight_decay": weight_decay}
        self._means, self._squares = ([torch.zeros_like(weight) for weight in weights] for _ in range(2))
        self._steps = [torch.zeros(()) for _ in weights]

    @torch.no_grad()
    def step(self, *gradients: Tensor) -> None:
        adam(self._weights, list(gradients), self._means, self._squares, [], self._steps, fused=True, **self._settings)
