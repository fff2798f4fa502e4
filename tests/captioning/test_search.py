from statistics import mode

import pytest
import torch

from bridgelib.backbones.language.lean import Twins
from bridgelib.backbones.language.probe import fastest_decoder
from bridgelib.backbones.language.runner import Runner
from bridgelib.backbones.language.tree import Rows
from bridgelib.captioning.search import beam_search, curb_repetition


class Chain:
    """Decoding in which the next token depends on the last alone. Token 0 ends."""

    def __init__(self, table):
        self.table, self.logits = torch.tensor(table).log(), torch.tensor(table[:1]).log()

    def advance(self, parents, embeds):
        self.logits = self.table[embeds.flatten()]


def search(decoding, embed=lambda ids: ids, end=0, beams=1, length_penalty=0.0, max_tokens=12):
    found = beam_search(decoding, embed, end, beams=beams, length_penalty=length_penalty, max_tokens=max_tokens)
    return [own[0].tokens for own in found]


def common_token(lm, prefixes):
    """A random model never ends, so a token that it often says is called the end."""
    answers = search(Runner(Twins(lm)).start(Rows.of(prefixes)), lm.embed, max_tokens=5)
    return mode(token for answer in answers for token in answer[1:])


def test_beams_find_what_greedy_misses_and_the_penalty_sets_the_length():
    table = [[0, 0.6, 0.4, 0], [0.2, 0, 0.15, 0.65], [0.9, 0, 0, 0.1], [0.8, 0.2, 0, 0]]
    assert search(Chain(table)) == [[1, 3]]
    assert search(Chain(table), beams=2) == [[2]]
    assert search(Chain(table), beams=2, length_penalty=1.0) == [[1, 3]]


def test_the_runners_up_come_with_their_merits():
    table = [[0, 0.6, 0.4, 0], [0.2, 0, 0.15, 0.65], [0.9, 0, 0, 0.1], [0.8, 0.2, 0, 0]]
    (found,) = beam_search(Chain(table), lambda ids: ids, 0, beams=2, length_penalty=0.0, max_tokens=9)
    assert [one.tokens for one in found] == [[2], [1, 3]]
    assert torch.tensor([one.merit for one in found]).exp().tolist() == pytest.approx([0.4 * 0.9, 0.6 * 0.65 * 0.8])


def test_a_loop_is_broken():
    assert search(Chain([[0, 1, 0], [0.01, 0, 0.99], [0.01, 0.99, 0]]), max_tokens=50) == [[1, 2, 1, 2, 1, 2, 1]]


def test_a_phrase_costs_more_each_time_it_comes_back():
    history = torch.tensor([[1, 2, 3, 4, 0, 1, 2, 3, 4, 1, 2, 3, 5, 6, 1, 2, 3]])
    once = curb_repetition(torch.zeros(1, 7), history)[0, 5]
    assert once < 0
    assert curb_repetition(torch.zeros(1, 7), history).tolist() == [[0, 0, 0, 0, 2 * once, once, 0]]


@pytest.mark.parametrize("beams", [1, 3])
@pytest.mark.parametrize("name", ["llama", "jais3", "gemma3-window", "gemma3-large", "gpt2", "lfm2"])
@torch.no_grad()
def test_cached_decoding_matches_the_plain_path_while_rows_finish(models, name, beams):
    lm = models.lm(name)
    prefixes = lm.embed(torch.randint(300, (24, 9), generator=torch.Generator().manual_seed(0)))
    plain = Runner(Twins(lm))
    end = common_token(lm, prefixes)
    fast, expected = (
        search(runner.start(Rows.of(prefixes)), lm.embed, end, beams)
        for runner in (fastest_decoder(Twins(lm), 21), plain)
    )
    assert fast == expected
    assert len(set(map(len, expected))) > 1


@pytest.mark.parametrize("beams", [1, 3])
@torch.no_grad()
def test_search_matches_generate(models, beams):
    lm = models.lm()
    prefixes = lm.embed(torch.randint(300, (40, 9), generator=torch.Generator().manual_seed(0)))
    end = common_token(lm, prefixes)
    expected = lm.model.generate(
        inputs_embeds=prefixes,
        num_beams=beams,
        max_new_tokens=7,
        min_new_tokens=1,
        eos_token_id=end,
        pad_token_id=end,
        logits_processor=[lambda history, scores: curb_repetition(scores, history)],
    )
    found = search(fastest_decoder(Twins(lm), 15).start(Rows.of(prefixes)), lm.embed, end, beams, 1.0, 7)
    assert found == [[token for token in row if token != end] for row in expected.tolist()]
