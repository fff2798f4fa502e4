"""What each setting that is `auto` stands for. It follows from the start and from the training texts."""

from collections.abc import Sequence
from typing import Any

from bridgelib.backbones.language.words import words
from bridgelib.captioning.questions import has_captions, short_answer_share
from bridgelib.captioning.settings import AUTO
from bridgelib.core.errors import BridgeError
from bridgelib.data.corpus import TextRow

type Recipe = dict[str, Any]  # by dotted key; a key that it lacks has its dataclass's default

# docs/results.md has what these score.
_LORA_ALONE = {"train.epochs": 0, "lora.epochs": 2, "lora.lr": 1e-3, "train.batch_size": 4}
_PRETRAINED = _LORA_ALONE | {
    "lora.connector_share": 0.0,
    "prompt.text": "Provide a one-sentence caption for the provided image.",
}
_QUESTIONS = _LORA_ALONE | {
    "align.epochs": 12,
    "lora.epochs": 4,
    "lora.lr": 1.5e-3,
    "lora.rank": 16,
    "lora.connector_share": 0.2,
}
_MERGED = {"connector.keep": 0.33, "train.dropout": 0.3}
_DEMO = {"train.epochs": 1, "train.batch_size": 4, "decode.beams": 3}  # Drawn shapes need no more. Photos do.
_MANY_IMAGES, _VERY_MANY_IMAGES = 1000, 3000
_IMAGES_A_WORD = 10  # From here on, the texts follow a few patterns.


def recipe_for(texts: Sequence[TextRow], *, pretrained: bool, has_lora: bool = False, demo: bool = False) -> Recipe:
    """`pretrained` if the weights go back to a vision-language model; `has_lora` if they come with LoRA."""
    images = len({row.hash for row in texts})
    if short_answer_share(texts) > 0.5:  # A frozen model cannot learn to match a question to the image.
        recipe: Recipe = _QUESTIONS
    else:
        recipe = _LORA_ALONE if pretrained or has_lora else _for_captions(texts, images, demo)
    if pretrained:
        recipe = recipe | _PRETRAINED | {"lora.epochs": 2 if images < _MANY_IMAGES else 1}
    if not has_captions(texts):
        return recipe | {"decode.beams": 1}
    return recipe if pretrained else {"decode.beams": 8} | recipe  # The guide chooses among them.


def _for_captions(texts: Sequence[TextRow], images: int, demo: bool) -> Recipe:
    recipe: Recipe = {"align.epochs": 3, "train.epochs": 2} if images >= _VERY_MANY_IMAGES else {}
    # Merging saves time. It costs most where images are few, or where their texts differ in details alone.
    if _words_fit(texts, images // _IMAGES_A_WORD):
        return _DEMO if demo else recipe
    return recipe | (_MERGED if images >= _MANY_IMAGES else {})


def _words_fit(texts: Sequence[TextRow], most: int) -> bool:
    """Whether they have at most so many different ones."""
    seen: set[str] = set()
    for row in texts:
        seen.update(words(row.text))
        if len(seen) > most:
            return False
    return True


def around_epochs(recipe: Recipe, train: int | str, lora: int | str, *, fresh: bool) -> Recipe:
    """The recipe, given the epochs that the user set for the two stages. Without LoRA, `train` must do the work."""
    if fresh and train == 0 and (recipe.get("lora.epochs", 0) if lora == AUTO else lora) == 0:
        raise BridgeError("train.epochs and lora.epochs are both 0, so nothing would be trained. Raise one of them.")
    return {key: value for key, value in recipe.items() if (key, value, lora) != ("train.epochs", 0, 0)}
