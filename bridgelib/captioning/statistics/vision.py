"""The spectrum of shuffled patch tokens."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict

import numpy as np

from bridgelib.captioning.connectors.grid import pixel_shuffle
from bridgelib.captioning.settings import StatisticsSettings
from bridgelib.captioning.statistics.spectrum import Moments, Spectrum
from bridgelib.core.distributed import ALONE, Ranks
from bridgelib.core.progress import progress
from bridgelib.data.features.store import FeatureStore

_ROWS_AT_ONCE = 8192


def vision_spectrum(
    store: FeatureStore, images: Sequence[str], shuffle: int, settings: StatisticsSettings, ranks: Ranks = ALONE
) -> Spectrum:
    # The lowest content hashes are a fair sample, and one that needs no seed.
    sample = ranks.share(sorted(images)[: settings.images])

    def batches() -> Iterator[np.ndarray]:
        waiting = []
        for image in progress("Measuring patch tokens", "image", sample):
            tokens = pixel_shuffle(store[image].patches, shuffle)
            waiting.append(tokens.reshape(-1, tokens.shape[-1]))
            if sum(map(len, waiting)) >= _ROWS_AT_ONCE or image == sample[-1]:
                yield np.concatenate(waiting)
                waiting = []

    return Spectrum.of(Moments(batches(), ranks), settings.rank, {"encoder": asdict(store.spec), "shuffle": shuffle})
