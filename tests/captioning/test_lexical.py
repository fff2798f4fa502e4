import pytest
import torch

from bridgelib.captioning.training.lexical import Lexicon

TABLE = torch.randn(10, 16, generator=torch.Generator().manual_seed(0))
WORDS = [[0, 1, 9], [0, 1], [0, 1, 3], [0, 2], [0, 2, 3], [0, 2, 3, 3], [0]]


def test_the_vocabulary_holds_words_of_several_images_but_not_of_all():
    lexicon = Lexicon(WORDS, TABLE.__getitem__)
    assert sorted(lexicon.words) == [1, 2, 3]
    assert lexicon.described == [0, 1, 2, 3, 4, 5]


def test_tokens_that_name_the_words_cost_nothing_and_padding_counts_for_nothing():
    lexicon = Lexicon(WORDS, TABLE.__getitem__)
    assert lexicon.loss([TABLE[[3, 1]]], [2]).item() == pytest.approx(0, abs=1e-3)
    short, long = TABLE[[2]], TABLE[[4, 5, 6]]
    apart = (lexicon.loss([short], [2]) + lexicon.loss([long], [3])) / 2
    assert apart > 1
    torch.testing.assert_close(lexicon.loss([short, long], [2, 3]), apart)


def test_a_large_vocabulary_is_cut_to_its_commonest_words():
    rare, common = list(range(100, 9000)), list(range(100))
    lexicon = Lexicon([rare + common] * 3 + [common, []], lambda words: torch.randn(len(words), 4))
    assert len(lexicon.words) == 4096
    assert lexicon.words[:100] == common
