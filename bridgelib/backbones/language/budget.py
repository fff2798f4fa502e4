"""How much work goes into one pass through a language model, unless the settings say."""

from bridgelib.backbones.language.lora import linear_layers, matrix_of
from bridgelib.backbones.language.model import LanguageModel

_CPU_TOKENS = 2048  # A CPU gains nothing from more.
_LEAST_TOKENS, _MOST_TOKENS = 256, 32768
_ACTIVATIONS_SHARE = 0.5  # of the memory that the weights leave
_TOKENS_AN_IMAGE = 32  # Decoding an image keeps about as much as training on this many tokens.


def tokens_at_once(lm: LanguageModel) -> int:
    """In training."""
    if lm.runtime.device.type == "cpu":
        return _CPU_TOKENS
    tokens = _ACTIVATIONS_SHARE * (lm.runtime.memory - lm.weight_bytes) / bytes_a_token(lm)
    return min(max(int(tokens), _LEAST_TOKENS), _MOST_TOKENS)


def images_at_once(lm: LanguageModel) -> int:
    """In decoding."""
    return tokens_at_once(lm) // _TOKENS_AN_IMAGE


def bytes_a_token(lm: LanguageModel) -> int:
    """What the backward pass needs: at most two values for each input and output of each linear layer."""
    values = sum(sum(matrix_of(layer).shape) for layer in linear_layers(lm.model).values())
    return 2 * values * lm.runtime.dtype.itemsize
