"""A bundle: a folder of safetensors and JSON with a model card, which needs nothing else from its project."""

import json
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bridgelib.backbones.pinning import Backbone
from bridgelib.core.errors import BridgeError
from bridgelib.core.formats import Format, write_bytes
from bridgelib.data.corpus import SPLITS, Corpus

MANIFEST, CARD = "bundle.json", "README.md"
ADAPTER_FILE, ANCHORS_FILE = "adapter.safetensors", "anchors.safetensors"
CAPTIONER, CLASSIFIER = Format("captioner", 1), Format("classifier", 1)


def read_manifest(kind: Format, folder: Path) -> dict[str, Any]:
    if not (folder / MANIFEST).is_file():
        raise BridgeError(
            f"{folder} is not a {kind.name} bundle: it has no {MANIFEST}. "
            f"`dvc repro` writes one to data/models/{kind.name}."
        )
    return kind.load_json(folder / MANIFEST)


def kind_of(folder: Path) -> Format:
    kind = CLASSIFIER if (folder / ADAPTER_FILE).exists() else CAPTIONER
    read_manifest(kind, folder)
    return kind


def write_card(
    folder: Path,
    kind: Format,
    backbones: Mapping[str, Backbone],
    corpus: Corpus,
    settings: Mapping[str, Any],
    scores: Mapping[str, float],
) -> None:
    counts, command = Counter(image.split for image in corpus.images), "caption" if kind == CAPTIONER else "classify"
    lines = [
        f"# A bridgelib {kind.name}",
        f"\n    bridgelib {command} --model THIS_FOLDER IMAGE_OR_FOLDER...",
        "\n## Frozen models\n\nThey are downloaded on first use, and keep their own licences.\n",
        *(f"- {role}: `{backbone.id}` at `{backbone.revision}`" for role, backbone in backbones.items()),
        "\n## Data\n",
        f"{'The demo data' if corpus.notes['demo'] else 'Own data'}: "
        f"{', '.join(f'{counts[split]} {split}' for split in SPLITS)} images. "
        f"SHA-256 of the images, texts and splits: `{corpus.digest()}`.",
        f"\n## Scores\n\nOn the {corpus.scored_split} split{'; losses on val' * (kind == CAPTIONER)}.",
        "\n| score | value |\n|---|---|",
        *(f"| {name} | {value:.2f} |" for name, value in scores.items()),
        "\n## Settings\n",
        *(f"    {name}: {json.dumps(value, ensure_ascii=False)}" for name, value in settings.items()),
    ]
    write_bytes(folder / CARD, "\n".join([*lines, ""]).encode())
