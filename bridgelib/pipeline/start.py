"""Where the captioner starts: what `init` names."""

from dataclasses import asdict, dataclass
from pathlib import Path

from bridgelib.captioning.settings import STARTS
from bridgelib.core.errors import BridgeError
from bridgelib.core.files import Files
from bridgelib.core.formats import Format, digest
from bridgelib.inference.bundle import CAPTIONER, MANIFEST, kind_of
from bridgelib.pipeline.declaration import outputs
from bridgelib.pipeline.inputs import in_original
from bridgelib.pipeline.params import Params
from bridgelib.pipeline.presets import preset_files

FRESH, BUNDLE, PRETRAINED = "fresh", "bundle", "pretrained"
FORMAT, RECIPE_FORMAT = Format("start", 1), Format("recipe", 1)
_FOR_A_FRESH_START = ("language_statistics", "vision_statistics", "align")


@dataclass(frozen=True)
class Start:
    """A start that is not fresh comes with trained weights, and with its own encoder and language model."""

    kind: str = FRESH
    id: str | None = None
    revision: str | None = None

    @classmethod
    def load(cls, path: Path) -> "Start":
        return cls(**FORMAT.load_json(path))

    def save(self, path: Path) -> None:
        FORMAT.save_json(path, asdict(self))

    @property
    def is_fresh(self) -> bool:
        return self.kind == FRESH


def kind_of_start(init: str) -> str:
    if init in STARTS:
        return FRESH
    if init in (presets := preset_files("init")):
        return PRETRAINED
    if ((folder := bundle_folder(init)) / MANIFEST).exists():
        return BUNDLE
    is_hub_id = init.count("/") == 1 and not init.startswith(("/", ".", "~"))
    if not (is_hub_id or (folder / "config.json").exists()):
        raise BridgeError(
            f"init is {init!r}; expected {', '.join([*STARTS, *presets])}, a captioner bundle's folder, or a "
            "vision-language model's hub id or folder."
        )
    return PRETRAINED


def why_not_needed(stage: str, params: Params) -> str | None:
    if params.init in STARTS:
        return None
    if stage == "pin_encoder" and not params.data.uses(params.data.classes):
        return f"{params.init} brings its own encoder"
    return f"{params.init} has a trained connector" if stage in _FOR_A_FRESH_START else None


def bundle_folder(init: str) -> Path:
    return Path(in_original(init)).expanduser()


def bundle_start(init: str) -> Start:
    folder, files = bundle_folder(init), Files()
    if kind_of(folder) != CAPTIONER:
        raise BridgeError(f"init is {init}, which is a classifier. Only a captioner can be trained further.")
    if out := next((out for out in outputs() if Path(init).resolve().is_relative_to(out.resolve())), None):
        raise BridgeError(f"init reads from {out}, which DVC deletes before a stage. Copy it elsewhere.")
    weights = {path.name: files.content_hash(path) for path in sorted(folder.glob("*.safetensors"))}
    return Start(BUNDLE, folder.resolve().name, f"sha256:{digest(weights)}")
