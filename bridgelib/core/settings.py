"""Where the frozen models run. Apart from the code that runs them, so that reading it does not import torch."""

from dataclasses import dataclass

from bridgelib.core.errors import require_at_least, require_choice

PRECISIONS = ("auto", "int8", "bf16", "fp32")


@dataclass
class RuntimeSettings:
    device: str = "auto"
    precision: str = "auto"
    processes: int = 1

    def __post_init__(self) -> None:
        require_choice("runtime.device", self.device, ("auto", "cpu", "cuda", "mps"))
        require_choice("runtime.precision", self.precision, PRECISIONS)
        require_at_least("runtime.processes", self.processes, 1)
