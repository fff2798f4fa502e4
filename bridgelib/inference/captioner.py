"""Caption images with a trained bundle."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from bridgelib.backbones.encoder.vision import VisionEncoder
from bridgelib.backbones.language.budget import images_at_once
from bridgelib.backbones.language.model import LanguageModel
from bridgelib.captioning.connectors.paired import PairedConnector
from bridgelib.captioning.model import CONNECTOR_FILE, CaptionModel
from bridgelib.captioning.settings import DecodeSettings
from bridgelib.core.batches import in_batches
from bridgelib.core.memory import if_out_of_memory
from bridgelib.core.runtime import Runtime
from bridgelib.core.settings import RuntimeSettings
from bridgelib.inference.bundle import CAPTIONER, read_manifest, write_captioner_manifest
from bridgelib.inference.inputs import Images, each_image


def load_bundle(
    folder: Path, runtime: Runtime, *, trust_remote_code: bool = False
) -> tuple[CaptionModel, DecodeSettings, bool]:
    """The model, how it decodes, and whether it uses low-token mode."""
    manifest, connector = read_manifest(CAPTIONER, folder), PairedConnector.load(folder / CONNECTOR_FILE)
    lm = LanguageModel.load(connector.lm, runtime, trust_remote_code=trust_remote_code)
    return CaptionModel.load(folder, lm), DecodeSettings(**manifest["decode"]), manifest["low"]


class Captioner:
    def __init__(self, model: CaptionModel, decode: DecodeSettings, *, low: bool) -> None:
        self.model, self.decode, self.low = model, decode, low
        self.encoder = VisionEncoder(model.paired.encoder, model.lm.runtime)

    @staticmethod
    def write(folder: Path, model: CaptionModel, decode: DecodeSettings, *, low: bool) -> None:
        model.save(folder)
        write_captioner_manifest(folder, model.paired.encoder.backbone, model.lm.backbone, decode, low=low)

    @classmethod
    def load(
        cls,
        folder: str | os.PathLike[str],
        *,
        device: str = "auto",
        precision: str = "auto",
        trust_remote_code: bool = False,
        batch_size: int | None = None,
    ) -> "Captioner":
        """A bundle cannot allow its language model's own code to run: only the caller can."""
        runtime = Runtime.choose(RuntimeSettings(device, precision))
        model, decode, low = load_bundle(Path(folder), runtime, trust_remote_code=trust_remote_code)
        return cls(model, replace(decode, batch_size=batch_size), low=low)

    def caption(
        self, images: Images, *, prompt: str | None = None, low: bool | None = None, beams: int | None = None
    ) -> list[str]:
        """A caption for each path or PIL image, and for each image in a folder. None keeps the bundle's setting."""
        return list(self.stream(images, prompt=prompt, low=low, beams=beams))

    def stream(
        self, images: Images, *, prompt: str | None = None, low: bool | None = None, beams: int | None = None
    ) -> Iterator[str]:
        """As `caption`, holding one batch at a time."""
        decode = self.decode if beams is None else replace(self.decode, beams=beams)
        low = self.low if low is None else low
        size = decode.batch_size or images_at_once(self.model.lm)
        for batch in in_batches(self.encoder.encode(each_image(images)), size):
            with if_out_of_memory(f"Lower the batch size, which is {size}."):
                answers = self.model.answer(batch, [prompt or ""] * len(batch), decode, low=low)
            yield from answers
