"""Refuse settings and texts that cannot work with the language model, before any image is encoded."""

from pathlib import Path

import torch

from bridgelib.backbones.encoder.patches import cut_patches
from bridgelib.backbones.encoder.spec import EncoderSpec
from bridgelib.backbones.language.description import Description
from bridgelib.captioning.connectors.base import BaseConnector
from bridgelib.captioning.connectors.kinds import connector_class
from bridgelib.captioning.connectors.paired import PairedConnector
from bridgelib.captioning.settings import ConnectorSettings
from bridgelib.captioning.turns import Prompter, measure
from bridgelib.data.corpus import Corpus


def planned_connector(init: str, settings: ConnectorSettings, encoder: EncoderSpec, lm: Description) -> BaseConnector:
    """A connector without weights, which has been given its start, so that a start that it cannot take is refused."""
    with torch.device("meta"):
        connector = connector_class(settings.kind).sized(encoder.width, lm.width, 1.0, settings)
        if init == "portal":
            connector.start_from(torch.empty(lm.width, encoder.width * settings.shuffle**2), torch.empty(lm.width))
    return connector


def require_texts_fit(
    corpus: Corpus,
    root: Path,
    connector: PairedConnector,
    prompter: Prompter,
    lm: Description,
    max_answer_tokens: int | None = None,
) -> None:
    """Each image must fit the context with its texts, and with an answer of `max_answer_tokens`."""
    encoder = connector.encoder
    files = {image.hash: image.file for image in corpus.images}
    longest_prefix = len(prompter.template.opening) + encoder.max_patches
    for example in prompter.examples(corpus.texts):
        lengths = {"its text": measure(0, example.turns)[0]}
        if max_answer_tokens:
            longest_prompt = max(len(turn.prompt) for turn in example.turns)
            lengths["an answer of decode.max_tokens"] = longest_prompt + max_answer_tokens - 1
        for what, length in lengths.items():
            # An image is opened for its own grid only where that could decide the matter.
            if lm.context and longest_prefix + length > lm.context:
                rows, columns, *_ = cut_patches(root / files[example.image], encoder).shape
                prefix = prompter.prefix_length(connector.token_count((rows, columns)))
                lm.require_context(prefix + length, f'"{files[example.image]}" with {what}')
