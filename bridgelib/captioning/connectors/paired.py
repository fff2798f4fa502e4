"""A connector together with the two models that it joins, and its file."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from torch import Tensor

from bridgelib.backbones.encoder.spec import Encoded, EncoderSpec
from bridgelib.backbones.pinning import Backbone
from bridgelib.captioning.connectors.base import BaseConnector
from bridgelib.captioning.connectors.kinds import empty_connector
from bridgelib.core.errors import BridgeError
from bridgelib.core.formats import Format

FORMAT = Format("connector", 2, migrations={1: lambda fields: fields | {"kind": "mlp"}})


@dataclass(frozen=True)
class PairedConnector:
    module: BaseConnector
    encoder: EncoderSpec
    lm: Backbone

    @property
    def is_pretrained(self) -> bool:
        """Whether it and both sides are parts of one vision-language model."""
        return self.encoder.backbone == self.lm

    def require_lm(self, lm: Backbone) -> None:
        if lm.revision != self.lm.revision:
            raise BridgeError(f"This connector is for the language model {self.lm}, not for {lm}.")

    def require_encoder(self, encoder: EncoderSpec) -> None:
        self.encoder.require_same(encoder, "This connector")

    def tokens(self, images: Sequence[Encoded], *, low: bool = False) -> list[Tensor]:
        """Each image's soft tokens, [tokens, width]."""
        device = self.module.scale.device
        return self.module.each([torch.tensor(image.patches, device=device) for image in images], low=low)

    def save(self, path: Path) -> None:
        weights = {name: weight.cpu().numpy() for name, weight in self.module.state_dict().items()}
        models = {"encoder": asdict(self.encoder), "lm": asdict(self.lm)}
        FORMAT.save_arrays(path, weights, {"kind": self.module.kind, "shape": self.module.shape} | models)

    @classmethod
    def load(cls, path: Path) -> "PairedConnector":
        weights, fields = FORMAT.load_arrays(path)
        module = empty_connector(fields["kind"], fields["shape"])
        module.load_state_dict({name: torch.tensor(weight) for name, weight in weights.items()}, assign=True)
        return cls(module, EncoderSpec.from_fields(fields["encoder"]), Backbone(**fields["lm"]))
