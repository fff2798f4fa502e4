"""Dropout on an image's features, from a generator of its own: the same on any rank, and after a resume."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from bridgelib.backbones.encoder.spec import Encoded


@dataclass(frozen=True)
class Dropout:
    share: float
    seed: Sequence[int]  # of the run and the step

    def __call__(self, image: Encoded, example: int) -> Encoded:
        if not self.share:
            return image
        draws = np.random.default_rng([*self.seed, example]).bytes(image.patches.size)
        kept = np.frombuffer(draws, np.uint8).reshape(image.patches.shape) >= 256 * self.share
        thinned = torch.tensor(image.patches).float().mul_(torch.from_numpy(kept)).div_(1 - self.share)
        return replace(image, patches=thinned.numpy())
