"""A bundle's model card."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import PureWindowsPath
from typing import Any

from bridgelib.backbones.pinning import Backbone
from bridgelib.core.formats import Format
from bridgelib.data.corpus import SPLITS, Corpus
from bridgelib.inference.bundle import CAPTIONER

_FRONT_MATTER = re.compile(r"\A---\n.*?\n---\n+", re.DOTALL)
_COMMAND = re.compile(r"\n\n    bridgelib caption .*")
_QUOTED_PATH = re.compile(r'(?<=[`"])(?:/|~/|[A-Z]:\\)[^`"\n]+')


def card_text(
    kind: Format,
    backbones: Mapping[str, Backbone],
    corpus: Corpus,
    settings: Mapping[str, Any],
    scores: Mapping[str, float],
    *,
    in_project: bool = True,
    parent: str | None = None,
    needs_question: bool = False,
) -> str:
    """A bundle is written before it is evaluated, so `scores` are those that fitting it gave."""
    counts, command = Counter(image.split for image in corpus.images), "caption" if kind == CAPTIONER else "classify"
    if needs_question:
        command += ' --prompt "YOUR QUESTION"'
    lines = [
        _front_matter("bridgelib", kind, backbones, "adapter"),
        f"# A bridgelib {kind.name}",
        f"\n    bridgelib {command} --model THIS_FOLDER IMAGE_OR_FOLDER...",
        *([f"\nIt was trained further from its parent, {parent}."] if parent else ()),
        "\n## Frozen models\n\nThey are downloaded on first use, and keep their own licences.\n",
        *(f"- {role}: `{backbone.id}` at `{backbone.revision}`" for role, backbone in backbones.items()),
        "\n## Data\n",
        f"{'The demo data' if corpus.notes['demo'] else 'Own data'}: "
        f"{', '.join(f'{counts[split]} {split}' for split in SPLITS)} images. "
        f"SHA-256 of the images, texts and splits: `{corpus.digest()}`.",
        f"\n## Scores\n\nThose on the {corpus.scored_split} split are in the project's report and metrics.json."
        if in_project
        else "\n## Scores\n\n`bridgelib evaluate` scores it on labelled images.",
        *(f"\n{name}: {value:.2f}" for name, value in scores.items()),
        "\n## Settings\n",
        *(f"    {name}: {json.dumps(value, ensure_ascii=False)}" for name, value in settings.items()),
    ]
    return "\n".join([*lines, ""])


def card_for_export(card: str, backbones: Mapping[str, Backbone]) -> str:
    """A captioner's card, for a whole model that may be published. Paths keep only their last part."""
    text = _COMMAND.sub("", _FRONT_MATTER.sub("", card)).replace("are downloaded on first use", "are in this folder")
    text = _QUOTED_PATH.sub(lambda path: PureWindowsPath(path[0]).name, text)  # It splits at either kind of slash.
    return f"{_front_matter('transformers', CAPTIONER, backbones, 'finetune')}\n{text}"


def _front_matter(library: str, kind: Format, backbones: Mapping[str, Backbone], relation: str) -> str:
    """The fields by which the Hugging Face Hub files a model. JSON values are valid YAML."""
    task = "image-text-to-text" if kind == CAPTIONER else "image-classification"
    fields: dict[str, Any] = {"library_name": library, "pipeline_tag": task, "tags": ["bridgelib"]}
    if bases := list(dict.fromkeys(backbone.id for backbone in backbones.values() if not backbone.is_folder)):
        fields |= {"base_model": bases, "base_model_relation": relation}
    return "\n".join(["---", *(f"{name}: {json.dumps(value)}" for name, value in fields.items()), "---", ""])
