"""Short names for models. A project has them in conf/, where more can be added."""

from dataclasses import dataclass

from bridgelib.backbones.pinning import Backbone

USUAL_ENCODER, USUAL_LM = "siglip2-224", "smollm2-135m"


@dataclass
class Preset:
    id: str
    revision: str | None = None
    min_row_norm: float = 0.0  # for a language model: embedding rows under this norm are left out of its statistics

    def pin(self) -> Backbone:
        return Backbone.pin(self.id, self.revision)


# Those that a new project starts with, for use without one. A test holds the two lists together.
BUILT_IN = {
    "encoder": {
        USUAL_ENCODER: Preset("google/siglip2-base-patch16-224", "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2"),
        "siglip2-naflex": Preset("google/siglip2-base-patch16-naflex"),
    },
    "lm": {
        USUAL_LM: Preset("HuggingFaceTB/SmolLM2-135M", "93efa2f097d58c2a74874c7e644dbc9b0cee75a2"),
        "smollm2-135m-instruct": Preset(
            "HuggingFaceTB/SmolLM2-135M-Instruct", "12fd25f77366fa6b3b4b768ec3050bf629380bac"
        ),
        "jais3-0.9b": Preset("inception42/Jais-3-0.9B", min_row_norm=0.3),
    },
    "init": {"smolvlm-256m": Preset("HuggingFaceTB/SmolVLM-256M-Instruct", "d039ab0d4b9311b617e8ffec1d06c8464364aeb3")},
}
type Presets = dict[str, dict[str, Preset]]  # by group and name


def preset_named(presets: Presets, group: str, name: str) -> Preset:
    """A name that is no preset's is a hub id or a folder."""
    return presets[group].get(name) or Preset(name)


def is_usual_encoder(backbone: Backbone) -> bool:
    return backbone.revision == BUILT_IN["encoder"][USUAL_ENCODER].revision
