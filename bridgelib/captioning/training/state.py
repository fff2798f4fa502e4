"""All that a training run must remember to go on after a kill."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from bridgelib.core.formats import Format

FORMAT = Format("checkpoint", 2)


def curve_names(stage: str) -> tuple[str, str]:
    """Of a stage's training and validation losses."""
    return f"{stage}_loss", "val_loss" if stage == "train" else f"{stage}_val_loss"


@dataclass
class TrainingState:
    module: nn.Module
    optimizer: torch.optim.Optimizer
    losses: list[float] = field(default_factory=list)  # one for each finished step
    validations: list[tuple[int, float]] = field(default_factory=list)  # step and loss
    best: dict[str, Tensor] = field(default_factory=dict)  # the weights at the lowest validation loss

    def record_validation(self, loss: float) -> None:
        if all(loss < earlier for _, earlier in self.validations):
            self.best = {name: weight.clone() for name, weight in self.module.state_dict().items()}
        self.validations.append((len(self.losses), loss))

    @property
    def kept_start(self) -> bool:
        return bool(self.validations) and min(self.validations, key=lambda pair: pair[1])[0] == 0

    def curves(self, stage: str) -> dict[str, list[tuple[int, float]]]:
        return dict(zip(curve_names(stage), (list(enumerate(self.losses, 1)), self.validations), strict=True))

    def save(self, path: Path) -> None:
        groups = {"weights": self.module.state_dict(), "best": self.best, **self.optimizer.state_dict()["state"]}
        arrays = {
            f"{group}/{name}": value.cpu().numpy() for group, values in groups.items() for name, value in values.items()
        }
        FORMAT.save_arrays(path, arrays | {"curve/losses": np.array(self.losses)}, {"validations": self.validations})

    def restore(self, path: Path) -> None:
        arrays, fields = FORMAT.load_arrays(path)
        groups: dict[str, dict[str, Tensor]] = {}
        for key, array in arrays.items():
            group, name = key.split("/")
            groups.setdefault(group, {})[name] = torch.tensor(array)
        self.module.load_state_dict(groups.pop("weights"))
        self.best, self.losses = groups.pop("best", {}), groups.pop("curve")["losses"].tolist()
        self.validations = [(step, loss) for step, loss in fields["validations"]]
        moments = {int(parameter): values for parameter, values in groups.items()}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})
