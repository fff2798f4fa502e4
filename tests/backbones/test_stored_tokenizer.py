import pytest
import transformers
from hypothesis import example, given, settings
from hypothesis import strategies as st

from bridgelib.backbones.language.stored_tokenizer import StoredTokenizer, definition_of
from bridgelib.backbones.language.template import tokenize
from tests import tiny
from tests.standins import SMOLLM


def sentencepiece_like():
    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁", "a", "▁a"]
    vocabulary = {piece: number for number, piece in enumerate(pieces)}
    return transformers.LlamaTokenizer(vocab=vocabulary, merges=[("▁", "a")], add_bos_token=True)


@pytest.fixture(
    scope="module", params=[lambda: SMOLLM.pretrained(transformers.AutoTokenizer), tiny.tokenizer, sentencepiece_like]
)
def both(request):
    stock = request.param()
    stock(["a long text"], truncation=True, max_length=2)  # This stays set in its backend.
    return stock, StoredTokenizer(definition_of(stock))


@settings(deadline=None)
@given(st.text())
@example(" a bus  1234 <|endoftext|></s> حافلة 🚌 isn't\n")
def test_it_reads_and_writes_as_transformers_does(both, text):
    stock, stored = both
    assert len(stored) == len(stock)
    ids = tokenize(stored, text)
    assert ids == tokenize(stock, text)
    for skips in (True, False):
        ours, theirs = (
            one.decode([*ids, stock.eos_token_id], skip_special_tokens=skips, clean_up_tokenization_spaces=False)
            for one in (stored, stock)
        )
        assert ours == theirs


def test_a_class_with_code_of_its_own_is_not_stored():
    class Shouting(transformers.GPT2Tokenizer):
        def decode(self, *arguments, **options):
            return super().decode(*arguments, **options).upper()

    assert definition_of(Shouting()) == b""
