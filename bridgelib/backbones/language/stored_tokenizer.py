"""A tokenizer as transformers built it, run by the tokenizers library alone. Importing transformers takes a second.

The model's own tokenizer.json would not do: transformers replaces parts of it, such as how SmolLM2 splits digits.
"""

from types import SimpleNamespace
from typing import Any

from tokenizers import Tokenizer

# These classes of transformers leave all the work to their backend.
_THIN_CLASSES = ("GPT2Tokenizer", "LlamaTokenizer", "TokenizersBackend")


class StoredTokenizer:
    """Stands in for one of transformers' on plain text. It has no chat template, and obeys no control token's name."""

    def __init__(self, definition: bytes) -> None:
        self.definition, self._backend = definition, Tokenizer.from_buffer(definition)
        self._backend.encode_special_tokens = True
        self._backend.no_padding()
        self._backend.no_truncation()

    def __len__(self) -> int:
        return int(self._backend.get_vocab_size())

    def __call__(self, texts: list[str], **_: bool) -> SimpleNamespace:
        encodings = self._backend.encode_batch_fast(texts, add_special_tokens=False)
        return SimpleNamespace(input_ids=[encoding.ids for encoding in encodings])

    def decode(self, ids: list[int], *, skip_special_tokens: bool = False, **_: bool) -> str:
        return str(self._backend.decode(ids, skip_special_tokens))


def definition_of(tokenizer: Any) -> bytes:
    """What a StoredTokenizer is made from. Empty if none could stand in for this one."""
    if isinstance(tokenizer, StoredTokenizer):
        return tokenizer.definition
    return tokenizer.backend_tokenizer.to_str().encode() if type(tokenizer).__name__ in _THIN_CLASSES else b""
