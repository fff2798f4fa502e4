"""Which of the encoder's features are stored."""

from dataclasses import dataclass

from bridgelib.core.errors import require_at_least


@dataclass
class FeatureSettings:
    layer: int | None = None
    max_patches: int = 576
    square: bool = False

    def __post_init__(self) -> None:
        require_at_least("features.max_patches", self.max_patches, 4)
