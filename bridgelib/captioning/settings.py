"""The captioner's settings. They stand apart from torch, so that all are checked quickly, before any long work."""

from dataclasses import dataclass

from bridgelib.core.errors import BridgeError, require_at_least, require_choice

STARTS = ("portal", "random")  # those that have no trained weights
AUTO = "auto"
# The settings that can be `auto`. recipe.py says what that stands for.
AUTO_KEYS = (
    "connector.keep", "prompt.text", "align.epochs", "train.epochs", "train.batch_size", "train.dropout",
    "lora.epochs", "lora.rank", "lora.lr", "lora.connector_share", "decode.beams",
)  # fmt: skip
PROMPT_STEPS, PROMPT_IMAGES = 16, 4  # The prompt is first trained alone, for so many steps of so many images.


@dataclass
class StatisticsSettings:
    images: int = 1000
    rank: int = 512

    def __post_init__(self) -> None:
        require_at_least("statistics.images", self.images, 1)
        require_at_least("statistics.rank", self.rank, 1)


@dataclass
class ConnectorSettings:
    tokens: str = "full"
    shuffle: int = 2
    hidden: int | None = None
    kind: str = "mlp"
    keep: float = 1.0

    def __post_init__(self) -> None:
        require_choice("connector.tokens", self.tokens, ("full", "low"))
        require_at_least("connector.shuffle", self.shuffle, 1)
        require_at_least("connector.hidden", self.hidden, 1)
        if not 0 < self.keep <= 1:
            raise BridgeError(f"connector.keep is {self.keep}; expected a share above 0, and at most 1.")

    @property
    def low(self) -> bool:
        return self.tokens == "low"


@dataclass
class PromptSettings:
    text: str = "Describe the image."
    chat_template: bool = True
    learned: bool = True


@dataclass
class AlignSettings:
    epochs: int = 6
    lr: float = 1e-3

    def __post_init__(self) -> None:
        require_at_least("align.epochs", self.epochs, 0)
        require_at_least("align.lr", self.lr, 0)


@dataclass
class TrainSettings:
    epochs: int = 3
    lr: float = 1e-3
    prompt_lr: float = 1e-2
    weight_decay: float = 0.05
    batch_size: int = 8
    max_tokens: int | None = None
    activation_checkpointing: bool = False
    mixed_modes: float = 0.5
    dropout: float = 0.0
    token_clip: float | None = 2.0

    def __post_init__(self) -> None:
        for name in ("batch_size", "max_tokens", "token_clip"):
            require_at_least(f"train.{name}", getattr(self, name), 1)
        for name in ("epochs", "lr", "prompt_lr", "weight_decay"):
            require_at_least(f"train.{name}", getattr(self, name), 0)
        if not 0 <= self.mixed_modes <= 1:
            raise BridgeError(f"train.mixed_modes is {self.mixed_modes}; expected a share between 0 and 1.")
        if not 0 <= self.dropout < 1:
            raise BridgeError(f"train.dropout is {self.dropout}; expected a share from 0 up to, but not, 1.")

    def modes(self, *, low: bool) -> tuple[bool, ...]:
        """For each token mode that is trained, whether it is the low one. `low` is the main mode."""
        return (False, True) if self.mixed_modes else (low,)


@dataclass
class LoraSettings:
    epochs: int = 0
    rank: int = 8
    lr: float = 5e-4
    connector_share: float = 1.0

    def __post_init__(self) -> None:
        require_at_least("lora.epochs", self.epochs, 0)
        require_at_least("lora.rank", self.rank, 1)
        require_at_least("lora.lr", self.lr, 0)
        require_at_least("lora.connector_share", self.connector_share, 0)


@dataclass
class DecodeSettings:
    beams: int = 3
    length_penalty: float = 1.0
    max_tokens: int | None = None
    batch_size: int | None = None
    guidance: float = 1.5
    rerank: bool = False

    def __post_init__(self) -> None:
        require_at_least("decode.guidance", self.guidance, 0)
        require_at_least("decode.beams", self.beams, 1)
        require_at_least("decode.length_penalty", self.length_penalty, 0)
        require_at_least("decode.max_tokens", self.max_tokens, 1)
        require_at_least("decode.batch_size", self.batch_size, 1)
