"""A bundle's model card."""

import json
from collections import Counter
from collections.abc import Mapping
from typing import Any

from bridgelib.backbones.pinning import Backbone
from bridgelib.core.formats import Format
from bridgelib.data.corpus import SPLITS, Corpus
from bridgelib.inference.bundle import CAPTIONER


def card_text(
    kind: Format,
    backbones: Mapping[str, Backbone],
    corpus: Corpus,
    settings: Mapping[str, Any],
    scores: Mapping[str, float] | None,
    *,
    parent: str | None = None,
    needs_question: bool = False,
) -> str:
    """A bundle is written before it is evaluated, so `scores` are those that fitting it gave.

    They are None where no project evaluates the model.
    """
    counts, command = Counter(image.split for image in corpus.images), "caption" if kind == CAPTIONER else "classify"
    if needs_question:
        command += ' --prompt "YOUR QUESTION"'
    lines = [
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
        * (scores is not None),
        *(f"\n{name}: {value:.2f}" for name, value in (scores or {}).items()),
        "\n## Settings\n",
        *(f"    {name}: {json.dumps(value, ensure_ascii=False)}" for name, value in settings.items()),
    ]
    return "\n".join([*lines, ""])
