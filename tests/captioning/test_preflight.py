from dataclasses import replace

import pytest

from bridgelib.captioning.preflight import require_texts_fit
from bridgelib.core.errors import BridgeError


def test_a_text_is_refused_by_its_image_exactly_when_it_is_past_the_context(world):
    model, row = world.model("gpt2"), world.corpus.texts[0]

    def check(length):
        corpus = replace(world.corpus, texts=[row._replace(text="x" * length)])
        require_texts_fit(corpus, world.root, world.spec, 2, model.prompter, model.lm.description)

    room = 96 - len(model.prefixes([world.store[row.hash]], [""])[0]) - 1  # the answer's leading space is a token
    check(room)
    with pytest.raises(BridgeError, match=rf'"{world.paths[row.hash].name}" with its text takes 97 tokens.*gpt2'):
        check(room + 1)
