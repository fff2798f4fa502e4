"""Classes as the text tower sees them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from bridgelib.backbones.pinning import Backbone
from bridgelib.core.errors import BridgeError
from bridgelib.core.formats import Format

FORMAT = Format("anchors", 2)


@dataclass(frozen=True)
class Anchors:
    vectors: np.ndarray  # [classes, width]
    names: dict[str, str]  # each label's name, in the vectors' order
    templates: list[str]
    encoder: Backbone

    @classmethod
    def of(
        cls,
        names: Mapping[str, str],
        templates: Sequence[str],
        encoder: Backbone,
        encode: Callable[[list[str]], np.ndarray],
    ) -> Anchors:
        """A class's anchor is the mean direction of its name in each template."""
        texts = encode([template.replace("{}", name) for name in names.values() for template in templates])
        units = texts / np.linalg.norm(texts, axis=1, keepdims=True)
        return cls(units.reshape(len(names), len(templates), -1).mean(1), dict(names), list(templates), encoder)

    @property
    def labels(self) -> list[str]:
        return list(self.names)

    def require_encoder(self, encoder: Backbone) -> None:
        if encoder.revision != self.encoder.revision:
            raise BridgeError(f"The anchors come from {self.encoder}, but the images' features from {encoder}.")

    def save(self, path: Path) -> None:
        FORMAT.save_arrays(
            path,
            {"vectors": self.vectors},
            {"names": self.names, "templates": self.templates, "encoder": asdict(self.encoder)},
        )

    @classmethod
    def load(cls, path: Path) -> Anchors:
        arrays, fields = FORMAT.load_arrays(path)
        return cls(arrays["vectors"], fields["names"], fields["templates"], Backbone(**fields["encoder"]))
