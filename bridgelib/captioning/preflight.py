"""Refuse texts that cannot fit the language model, before any image is encoded."""

from pathlib import Path

from bridgelib.backbones.encoder.patches import cut_patches
from bridgelib.backbones.encoder.spec import EncoderSpec
from bridgelib.backbones.language.description import Description
from bridgelib.captioning.turns import Prompter, measure
from bridgelib.data.corpus import Corpus


def require_texts_fit(
    corpus: Corpus, root: Path, encoder: EncoderSpec, shuffle: int, prompter: Prompter, lm: Description
) -> None:
    files = {image.hash: image.file for image in corpus.images}
    longest_prefix = len(prompter.template.opening) + encoder.max_patches
    for example in prompter.examples(corpus.texts):
        text = measure(0, example.turns)[0]
        # An image is opened for its own grid only where that could decide the matter.
        if lm.context and longest_prefix + text > lm.context:
            rows, columns, *_ = cut_patches(root / files[example.image], encoder).shape
            lm.require_context(
                prompter.prefix_length((rows, columns), shuffle) + text, f'"{files[example.image]}" with its text'
            )
