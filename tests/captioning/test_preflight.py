from dataclasses import replace

import pytest

from bridgelib.captioning.preflight import planned_connector, require_texts_fit
from bridgelib.captioning.settings import ConnectorSettings
from bridgelib.core.errors import BridgeError


def test_a_text_is_refused_by_its_image_exactly_when_it_is_past_the_context(world):
    model, row = world.model("gpt2"), world.corpus.texts[0]

    def check(length):
        corpus = replace(world.corpus, texts=[row._replace(text="x" * length)])
        require_texts_fit(corpus, world.root, model.paired, model.prompter, model.lm.description)

    room = 96 - len(model.prefix(world.store[row.hash])) - 1  # the answer's leading space is a token
    check(room)
    with pytest.raises(BridgeError, match=rf'"{world.paths[row.hash].name}" with its text takes 97 tokens.*gpt2'):
        check(room + 1)


def test_an_answer_limit_past_the_context_is_refused(world):
    model = world.model("gpt2")
    with pytest.raises(BridgeError, match="decode.max_tokens"):
        require_texts_fit(world.corpus, world.root, model.paired, model.prompter, model.lm.description, 90)


@pytest.mark.parametrize(
    ("settings", "cause"), [({"hidden": 8}, "connector.hidden must be 32"), ({"kind": "mpl"}, "connector.kind")]
)
def test_a_connector_that_cannot_start_is_refused_without_weights(world, settings, cause):
    lm = world.models.lm().description
    assert planned_connector("random", ConnectorSettings(hidden=8), world.spec, lm).token_grid((6, 4)) == (3, 2)
    with pytest.raises(BridgeError, match=cause):
        planned_connector("portal", ConnectorSettings(**settings), world.spec, lm)
