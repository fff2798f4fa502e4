"""Where the captioner starts: what `init` names."""

from dataclasses import asdict, dataclass
from pathlib import Path

from bridgelib.backbones.presets import Presets
from bridgelib.captioning.settings import STARTS
from bridgelib.core.errors import BridgeError
from bridgelib.core.files import Files
from bridgelib.core.formats import Format, digest
from bridgelib.inference.bundle import CAPTIONER, MANIFEST, kind_of

FRESH, BUNDLE, PRETRAINED = "fresh", "bundle", "pretrained"
FORMAT = Format("start", 1)


@dataclass(frozen=True)
class Start:
    """A start that is not fresh comes with trained weights, and with its own encoder and language model."""

    kind: str = FRESH
    id: str | None = None
    revision: str | None = None

    @classmethod
    def of_bundle(cls, folder: Path) -> Start:
        if kind_of(folder) != CAPTIONER:
            raise BridgeError(f"init is {folder}, which is a classifier. Only a captioner can be trained further.")
        weights = {path.name: Files().content_hash(path) for path in sorted(folder.glob("*.safetensors"))}
        return cls(BUNDLE, folder.resolve().name, f"sha256:{digest(weights)}")

    @classmethod
    def load(cls, path: Path) -> Start:
        return cls(**FORMAT.load_json(path))

    def save(self, path: Path) -> None:
        FORMAT.save_json(path, asdict(self))

    @property
    def is_fresh(self) -> bool:
        return self.kind == FRESH


def kind_of_start(init: str, folder: Path, presets: Presets) -> str:
    """`folder` is where `init` leads, if it is a path."""
    if init in STARTS:
        return FRESH
    if init in presets["init"]:
        return PRETRAINED
    if (folder / MANIFEST).exists():
        return BUNDLE
    is_hub_id = init.count("/") == 1 and not init.startswith(("/", ".", "~"))
    if not (is_hub_id or (folder / "config.json").exists()):
        raise BridgeError(
            f"init is {init!r}; expected {', '.join([*STARTS, *presets['init']])}, a captioner bundle's folder, or a "
            "vision-language model's hub id or folder."
        )
    return PRETRAINED
