"""A classifier's bundle, read and written without torch."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from bridgelib.adapter.anchors import Anchors
from bridgelib.adapter.head import FewShotHead
from bridgelib.adapter.structured import StructuredAdapter
from bridgelib.backbones.encoder.spec import EncoderSpec
from bridgelib.core.errors import BridgeError
from bridgelib.core.formats import RESTORE, DamagedFile, write_bytes
from bridgelib.data.fingerprints import Fingerprints
from bridgelib.inference.bundle import ADAPTER_FILE, ANCHORS_FILE, CARD, CLASSIFIER, HEAD_FILE, MANIFEST, read_manifest
from bridgelib.inference.packing import Pack

_CLASSES_HEADING = "\n## Classes\n"


@dataclass(frozen=True)
class ClassifierBundle:
    model: FewShotHead | StructuredAdapter  # Version 1 of the format has an adapter alone.
    anchors: Anchors
    encoder: EncoderSpec
    card: str = ""  # where it came from; the card's list of classes is written from the model
    fingerprints: Fingerprints = field(default_factory=Fingerprints.unknown)
    pack: Pack | None = None

    @classmethod
    def load(cls, folder: Path) -> ClassifierBundle:
        manifest, anchors = read_manifest(CLASSIFIER, folder), Anchors.load(folder / ANCHORS_FILE)
        model = (
            FewShotHead.load(folder / HEAD_FILE) if manifest["head"] else StructuredAdapter.load(folder / ADAPTER_FILE)
        )
        if isinstance(model, FewShotHead) and model.anchors.shape != anchors.vectors.shape:
            raise DamagedFile(f"In {folder}, {HEAD_FILE} and {ANCHORS_FILE} have different classes. {RESTORE}")
        card = (folder / CARD).read_text("utf-8", "replace") if (folder / CARD).is_file() else ""
        encoder = EncoderSpec.from_fields(manifest["encoder"])
        if pack := Pack.of(folder):
            pack.supply(encoder.backbone)
        return cls(model, anchors, encoder, card.partition(_CLASSES_HEADING)[0], Fingerprints.load(folder), pack)

    @property
    def head(self) -> FewShotHead:
        if isinstance(self.model, StructuredAdapter):
            raise BridgeError("This bundle is from bridgelib 0.1.0, which kept no shots. Fit it again from its images.")
        return self.model

    def save(self, folder: Path) -> None:
        head = self.head
        if folder.exists() and any(folder.iterdir()) and not (folder / ADAPTER_FILE).exists():
            raise BridgeError(f"{folder} holds other files, so nothing was written. Name a new or an empty folder.")
        head.adapter.save(folder / ADAPTER_FILE)
        head.save(folder / HEAD_FILE)
        self.anchors.save(folder / ANCHORS_FILE)
        self.fingerprints.save(folder)
        write_bytes(folder / CARD, (self.card + _classes_section(head, self.anchors.labels)).encode())
        if self.pack:
            self.pack.copy_to(folder)
        CLASSIFIER.save_json(folder / MANIFEST, {"encoder": asdict(self.encoder), "head": True})


def _classes_section(head: FewShotHead, labels: list[str]) -> str:
    """Labels are quoted in a code block, where Markdown leaves them as text."""
    lines = [
        _CLASSES_HEADING,
        f"This bundle holds the embeddings of its {len(head.shots.labels):,} shots and of {len(head.unlabelled):,} "
        "unlabelled images, so that it can take more. An embedding tells much of what its image shows: share the "
        "bundle only where you could share the images.\n",
        "    shots  class",
        *(
            f"    {count:5}  {json.dumps(label, ensure_ascii=False)}"
            for label, count in zip(labels, head.counts, strict=True)
        ),
    ]
    return "\n".join([*lines, ""])
