"""What a server takes on. /health states these, and a request past one is refused before the model sees it."""

from dataclasses import dataclass

from bridgelib.core.errors import BridgeError, require_at_least


@dataclass(frozen=True)
class Limits:
    queue: int = 64  # requests under way, from their first byte to their answer
    request_bytes: int = 20_000_000
    upload_seconds: float = 30  # A stalled upload must not keep its place in the queue.
    image_pixels: int = 70_000_000
    question_tokens: int = 1024  # with the history
    answer_tokens: int = 256
    classes: int = 256
    class_name_characters: int = 200

    def __post_init__(self) -> None:
        require_at_least("--queue", self.queue, 1)


class Refusal(BridgeError):
    """One with an HTTP status of its own. Any other BridgeError is a 400."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code
