"""What decides an image's features, and what an image's features are."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from bridgelib.backbones.encoder.settings import FeatureSettings
from bridgelib.backbones.families import family_of
from bridgelib.backbones.pinning import Backbone
from bridgelib.core.errors import BridgeError
from bridgelib.core.formats import Format

FORMAT = Format("encoder", 1)
_PATCHES_A_TOKEN = 4  # in LFM2-VL, whose processor counts tokens
# A config file leaves out the values that are transformers' defaults.
_SIGLIP_DEFAULTS = {
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "hidden_act": "gelu_pytorch_tanh",
    "layer_norm_eps": 1e-6,
    "image_size": 224,
    "patch_size": 16,
}


@dataclass(frozen=True)
class Encoded:
    patches: np.ndarray  # [rows, columns, width], float16
    pooled: np.ndarray  # [width], float32


@dataclass(frozen=True)
class EncoderSpec:
    """A checkpoint with its preprocessing. Features of equal specs can stand in for each other."""

    backbone: Backbone
    layer: int | None  # an index into transformers' hidden_states; None is after the final LayerNorm
    patch_size: int
    image_size: int | None  # None keeps each image's aspect ratio, within max_patches
    max_patches: int
    resample: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    min_patches: int | None = None  # If set, an image keeps its own size between this and max_patches.

    @classmethod
    def of(cls, backbone: Backbone, settings: FeatureSettings) -> EncoderSpec:
        """A vision-language model sees images as it was trained to, whatever the `settings`."""
        naflex, vision, processor = is_naflex(backbone), tower_config(backbone), image_processor_config(backbone)
        least = None
        if family_of(backbone):
            settings = FeatureSettings(max_patches=_PATCHES_A_TOKEN * processor.get("max_image_tokens", 256))
            least = _PATCHES_A_TOKEN * processor.get("min_image_tokens", 64) if naflex else None
        patch, layers = vision["patch_size"], vision["num_hidden_layers"]
        if settings.layer is not None and not -layers - 1 <= settings.layer <= layers:
            raise BridgeError(f"features.layer is {settings.layer}, but {backbone.id} has {layers} layers.")
        if not naflex:
            size = vision["image_size"]
        else:
            size = int(settings.max_patches**0.5) // 2 * 2 * patch if settings.square else None
        return cls(
            backbone,
            layer=None if settings.layer is None else settings.layer % (layers + 1),
            patch_size=patch,
            image_size=size,
            max_patches=(size // patch) ** 2 if size else settings.max_patches,
            resample=processor.get("resample", 2 if naflex else 3),
            mean=tuple(processor.get("image_mean", [0.5] * 3)),
            std=tuple(processor.get("image_std", [0.5] * 3)),
            min_patches=least,
        )

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> EncoderSpec:
        spec = cls(**fields)
        return replace(spec, backbone=Backbone(**fields["backbone"]), mean=tuple(spec.mean), std=tuple(spec.std))

    @classmethod
    def load(cls, path: Path) -> EncoderSpec:
        return cls.from_fields(FORMAT.load_json(path))

    def save(self, path: Path) -> None:
        FORMAT.save_json(path, asdict(self))

    @property
    def width(self) -> int:
        return int(tower_config(self.backbone)["hidden_size"])

    def require_same(self, other: EncoderSpec, what: str) -> None:
        """Refuse features from `other` where `what` was made for these."""
        if self.backbone.revision != other.backbone.revision:
            raise BridgeError(f"{what} is for features from {self.backbone}, but these come from {other.backbone}.")
        ours, theirs = asdict(self), asdict(other)
        for name in sorted(ours.keys() - {"backbone"}):
            if ours[name] != theirs[name]:
                raise BridgeError(f"{what} is for features with {name}={ours[name]}, but these have {theirs[name]}.")


def is_naflex(backbone: Backbone) -> bool:
    family = family_of(backbone)
    return family.naflex if family else require_siglip(backbone) == "siglip2"


def require_siglip(backbone: Backbone) -> str:
    """Its model type. Fixed-resolution SigLIP2 checkpoints have the first SigLIP's."""
    kind = backbone.model_type
    if kind not in ("siglip", "siglip2"):
        raise BridgeError(f"The encoder {backbone.id} is a {kind} model; expected SigLIP or SigLIP2.")
    return kind


def tower_config(backbone: Backbone, tower: str = "vision") -> dict[str, Any]:
    if not family_of(backbone):
        return _SIGLIP_DEFAULTS | backbone.json_file("config.json").get(f"{tower}_config", {})
    from transformers import AutoConfig  # Each family has defaults of its own.

    return dict(backbone.pretrained(AutoConfig).vision_config.to_dict())


def image_processor_config(backbone: Backbone) -> dict[str, Any]:
    # A processor saved by transformers 5 holds its image processor's settings inside its own file.
    if not (backbone.folder / "preprocessor_config.json").exists():
        return dict(backbone.json_file("processor_config.json")["image_processor"])
    return backbone.json_file("preprocessor_config.json")
