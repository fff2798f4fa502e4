"""What both sides' statistics share."""

from dataclasses import dataclass

from bridgelib.core.errors import require_at_least


@dataclass
class StatisticsSettings:
    images: int = 1000
    rank: int = 512

    def __post_init__(self) -> None:
        require_at_least("statistics.images", self.images, 1)
        require_at_least("statistics.rank", self.rank, 1)
