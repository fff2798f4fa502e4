"""The loss of lexical alignment: an image's soft tokens should name the words that describe it."""

import math
from collections import Counter
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

_LEAST_IMAGES, _MOST_WORDS = 3, 4096
_COUNT_DISCOUNT, _MOST_IDF = 0.6, 2.0
_SHARPNESS, _PULL = 15.0, 2.0


class Lexicon:
    """The words that recur in the captions, by number, and each image's weights on them."""

    def __init__(self, words_of_images: Sequence[Sequence[int]], embed: Callable[[Tensor], Tensor]) -> None:
        self._words_of_images, total = words_of_images, len(words_of_images)
        spread = Counter(word for own in words_of_images for word in dict.fromkeys(own))
        # A word that every image has tells nothing about any.
        telling = [word for word, images in spread.most_common() if _LEAST_IMAGES <= images < total]
        self.words = telling[:_MOST_WORDS]
        self._columns = {word: column for column, word in enumerate(self.words)}
        self._rarity = {word: min(math.log(total / spread[word]), _MOST_IDF) for word in self.words}
        self.described = [image for image in range(total) if self._target(image)]
        self._units = functional.normalize(embed(torch.tensor(self.words, dtype=torch.long)), dim=-1)
        self._centre = self._units.mean(0)
        self._directions = functional.normalize(self._units - self._centre, dim=-1)

    def loss(self, tokens: Sequence[Tensor], images: Sequence[int]) -> Tensor:
        """The mean over `images`, each given by its soft tokens [tokens, width]."""
        device, targets = self._units.device, [self._target(image) for image in images]
        words = _padded([torch.tensor(list(target)) for target in targets]).to(device)  # [images, words]
        weights = _padded([torch.tensor(list(target.values())) for target in targets]).to(device)
        real = _padded([torch.ones(len(own), 1, dtype=torch.bool) for own in tokens]).to(device)
        units = functional.normalize(_padded(tokens), dim=-1)  # [images, tokens, width]

        scores = (_SHARPNESS * functional.normalize(units - self._centre, dim=-1)) @ self._directions.T
        naming = scores.log_softmax(-1, dtype=torch.float32).gather(2, words[:, None].expand(-1, units.shape[1], -1))
        naming = naming.masked_fill(~real, -torch.inf)  # [images, tokens, words]
        # Some token must name each word, and the tokens that do are pulled onto its embedding.
        unnamed = -naming.logsumexp(1)
        distance = (naming.detach().softmax(1) * (1 - (units @ self._units[words].mT).float())).sum(1)
        return (weights / weights.sum(1, keepdim=True) * (unnamed + _PULL * distance)).sum(1).mean()

    def _target(self, image: int) -> dict[int, float]:
        """The weight of each of the image's words, by its column."""
        return {
            self._columns[word]: (count - _COUNT_DISCOUNT) * self._rarity[word]
            for word, count in Counter(self._words_of_images[image]).items()
            if word in self._columns
        }


def _padded(parts: Sequence[Tensor]) -> Tensor:
    return nn.utils.rnn.pad_sequence(list(parts), batch_first=True)
