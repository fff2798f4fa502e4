"""The spectrum of a language model's embedding rows."""

from dataclasses import asdict

from bridgelib.backbones.language.model import LanguageModel
from bridgelib.captioning.statistics.spectrum import Moments, Spectrum


def language_spectrum(lm: LanguageModel, rank: int, min_row_norm: float = 0.0) -> Spectrum:
    """Rows shorter than `min_row_norm` are left out: some models reserve rows that were never trained."""
    batches = (rows[rows.norm(dim=1) >= min_row_norm].cpu().numpy() for rows in lm.embedding_rows())
    return Spectrum.of(Moments(batches), rank, {"lm": asdict(lm.backbone)})
