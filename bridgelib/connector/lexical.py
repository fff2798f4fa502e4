"""The loss of lexical alignment: an image's soft tokens should name the words that describe it."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

_LEAST_IMAGES, _MOST_WORDS = 3, 4096
_COUNT_DISCOUNT, _MOST_IDF = 0.6, 2.0
_SHARPNESS, _PULL = 15.0, 2.0


class Lexicon:
    """The language model's tokens that recur in the captions, and each image's weights on them."""

    def __init__(self, words_of_images: Sequence[Sequence[int]], embed: Callable[[Tensor], Tensor]) -> None:
        counts = [Counter(words) for words in words_of_images]
        spread = Counter(word for own in counts for word in own)
        # A word that every image has tells nothing about any.
        telling = [(word, images) for word, images in spread.most_common() if _LEAST_IMAGES <= images < len(counts)]
        self.words = [word for word, _ in telling[:_MOST_WORDS]]
        columns = {word: column for column, word in enumerate(self.words)}
        rarity = np.log(len(counts) / np.array([spread[word] for word in self.words])).clip(max=_MOST_IDF)
        self._targets = [
            {
                columns[word]: (count - _COUNT_DISCOUNT) * rarity[columns[word]]
                for word, count in own.items()
                if word in columns
            }
            for own in counts
        ]
        self.described = [image for image, weights in enumerate(self._targets) if weights]
        self._units = functional.normalize(embed(torch.tensor(self.words, dtype=torch.long)), dim=-1)
        self._centre = self._units.mean(0)
        self._directions = functional.normalize(self._units - self._centre, dim=-1)

    def loss(self, tokens: Sequence[Tensor], images: Sequence[int]) -> Tensor:
        """The mean over `images`, each given by its soft tokens [tokens, width]."""
        device = self._units.device
        words = _padded([torch.tensor(list(self._targets[image])) for image in images]).to(device)  # [images, words]
        weights = _padded(
            [torch.tensor(list(self._targets[image].values()), dtype=torch.float32) for image in images]
        ).to(device)
        real = _padded([torch.ones(len(own), 1, dtype=torch.bool) for own in tokens]).to(device)
        units = functional.normalize(_padded(tokens), dim=-1)  # [images, tokens, width]

        scores = (_SHARPNESS * functional.normalize(units - self._centre, dim=-1)) @ self._directions.T
        naming = scores.log_softmax(-1, dtype=torch.float32).gather(2, words[:, None].expand(-1, units.shape[1], -1))
        naming = naming.masked_fill(~real, -torch.inf)  # [images, tokens, words]
        # Some token must name each word, and the tokens that do are pulled onto its embedding.
        unnamed = -naming.logsumexp(1)
        distance = (naming.detach().softmax(1) * (1 - (units @ self._units[words].mT).float())).sum(1)
        return (weights / weights.sum(1, keepdim=True) * (unnamed + _PULL * distance)).sum(1).mean()


def _padded(parts: Sequence[Tensor]) -> Tensor:
    return nn.utils.rnn.pad_sequence(list(parts), batch_first=True)
