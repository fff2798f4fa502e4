"""Adam in one fused kernel. torch's class for it takes a second or two to import its compiler."""

import torch
from torch import Tensor
from torch.optim.adam import adam

_USUAL = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8}


class Adam:
    def __init__(self, weights: list[Tensor], lr: float, weight_decay: float = 0.0) -> None:
        self._weights, self._settings = weights, _USUAL | {"lr": lr, "weight_decay": weight_decay}
        self._means, self._squares = ([torch.zeros_like(weight) for weight in weights] for _ in range(2))
        self._steps = [torch.zeros(()) for _ in weights]

    @torch.no_grad()
    def step(self, *gradients: Tensor) -> None:
        state = (self._weights, list(gradients), self._means, self._squares, [], self._steps)
        adam(*state, fused=True, amsgrad=False, maximize=False, **self._settings)  # type: ignore[arg-type]
