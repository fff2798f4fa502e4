"""The classifier's settings. They stand apart from NumPy and torch, so that they are checked quickly."""

from dataclasses import dataclass, field

from bridgelib.core.errors import BridgeError, require_at_least, require_choice

BASELINE_NAMES = ("zero_shot", "fixed_defaults", "full", "linear_probe", "clip_adapter", "tip_adapter", "gda")


@dataclass
class AnchorSettings:
    templates: list[str] = field(default_factory=lambda: ["a photo of a {}.", "this is a photo of {}.", "{}"])

    def __post_init__(self) -> None:
        if not self.templates or not all("{}" in template for template in self.templates):
            raise BridgeError(
                f"anchors.templates is {self.templates}; expected texts that each hold {{}} for the class name."
            )


@dataclass
class AdapterSettings:
    shots: int | None = None
    tuned: bool = True
    rank: int | None = None
    weight_decay: float = 1.0
    epochs: int = 300
    lr: float = 0.01

    def __post_init__(self) -> None:
        require_at_least("adapter.shots", self.shots, 1)
        require_at_least("adapter.rank", self.rank, 0)
        require_at_least("adapter.weight_decay", self.weight_decay, 0)
        require_at_least("adapter.epochs", self.epochs, 1)
        if not 0 < self.lr < float("inf"):
            raise BridgeError(f"adapter.lr is {self.lr}; expected a finite number above 0.")


@dataclass
class ComparisonSettings:
    seeds: int = 3
    classes: int = 25
    baselines: list[str] = field(default_factory=lambda: list(BASELINE_NAMES[1:]))

    def __post_init__(self) -> None:
        require_at_least("comparison.seeds", self.seeds, 2)
        require_at_least("comparison.classes", self.classes, 2)
        for name in self.baselines:
            require_choice("An entry of comparison.baselines", name, BASELINE_NAMES)
