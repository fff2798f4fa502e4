"""A connector together with the two models that it joins, and its file."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from torch import Tensor

from bridgelib.backbones.encoder.spec import Encoded, EncoderSpec
from bridgelib.backbones.pinning import Backbone
from bridgelib.captioning.connectors.base import BaseConnector
from bridgelib.captioning.connectors.grid import Grid
from bridgelib.captioning.connectors.kinds import empty_connector
from bridgelib.captioning.connectors.merging import kept, merged
from bridgelib.core.errors import BridgeError
from bridgelib.core.formats import Format

FORMAT = Format("connector", 2, migrations={1: lambda fields: fields | {"kind": "mlp", "keep": 1.0}})


@dataclass(frozen=True)
class PairedConnector:
    module: BaseConnector
    encoder: EncoderSpec
    lm: Backbone
    keep: float = 1.0  # the share of its tokens that is left once like ones are merged

    @property
    def is_pretrained(self) -> bool:
        """Whether it and both sides are parts of one vision-language model."""
        return self.encoder.backbone == self.lm

    def require_lm(self, lm: Backbone) -> None:
        if lm.revision != self.lm.revision:
            raise BridgeError(f"This connector is for the language model {self.lm}, not for {lm}.")

    def require_encoder(self, encoder: EncoderSpec) -> None:
        self.encoder.require_same(encoder, "This connector")

    def token_count(self, patches: Grid, *, low: bool = False) -> int:
        return kept(math.prod(self.module.token_grid(patches, low=low)), self.keep)

    def tokens(self, images: Sequence[Encoded], *, low: bool = False) -> list[Tensor]:
        """Each image's soft tokens, [tokens, width], as the language model reads them."""
        tokens = self.on_grid(images, low=low)
        with torch.autocast(self.module.scale.device.type, enabled=False):  # In bf16, many cosines would tie.
            return merged(tokens, self.keep)

    def on_grid(self, images: Sequence[Encoded], *, low: bool = False) -> list[Tensor]:
        """Before they are merged."""
        device = self.module.scale.device
        return self.module.each([torch.tensor(image.patches, device=device) for image in images], low=low)

    def save(self, path: Path) -> None:
        weights = {name: weight.cpu().numpy() for name, weight in self.module.state_dict().items()}
        models = {"encoder": asdict(self.encoder), "lm": asdict(self.lm)}
        FORMAT.save_arrays(
            path, weights, {"kind": self.module.kind, "shape": self.module.shape, "keep": self.keep} | models
        )

    @classmethod
    def load(cls, path: Path) -> PairedConnector:
        weights, fields = FORMAT.load_arrays(path)
        module = empty_connector(fields["kind"], fields["shape"])
        module.load_state_dict({name: torch.tensor(weight) for name, weight in weights.items()}, assign=True)
        return cls(module, EncoderSpec.from_fields(fields["encoder"]), Backbone(**fields["lm"]), fields["keep"])
