import torch

from bridgelib.backbones.language.template import tokenize
from bridgelib.backbones.language.vocabulary import Vocabulary


def test_a_word_is_one_piece_whatever_its_case_or_place(models):
    first, second, again = (vocabulary := Vocabulary(lm := models.lm())).pieces("Picture, red picture.")
    assert first == again != second
    assert torch.equal(vocabulary.embed(torch.tensor([second])), lm.embed(torch.tensor(tokenize(lm.tokenizer, " red"))))


def test_words_that_are_spelled_out_stay_whole(models):
    vocabulary = Vocabulary(lm := models.lm())
    dog, black, dog_with_vowels = vocabulary.pieces("كلب أسود كَلْب")
    letters = torch.tensor(tokenize(lm.tokenizer, " كلب"))
    assert dog == dog_with_vowels != black
    assert len(letters) > 3
    torch.testing.assert_close(vocabulary.embed(torch.tensor([dog]))[0], lm.embed(letters).mean(0))
