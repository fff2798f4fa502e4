"""What each part of the recipe for captions adds: train without it, and score on training photos that were held out."""

import argparse
import copy
import tempfile
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import batched
from multiprocessing import get_context
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

from benchmarks.case import pinned
from bridgelib.backbones.encoder.settings import FeatureSettings
from bridgelib.backbones.encoder.spec import EncoderSpec
from bridgelib.backbones.language.model import LanguageModel
from bridgelib.backbones.presets import USUAL_ENCODER, USUAL_LM
from bridgelib.captioning.answering import answer_batch, batch_size
from bridgelib.captioning.dataset import CaptionSet
from bridgelib.captioning.model import CaptionModel
from bridgelib.captioning.scores import CaptionScores
from bridgelib.captioning.settings import DecodeSettings
from bridgelib.captioning.training.frozen import train_frozen
from bridgelib.captioning.turns import Question
from bridgelib.core.program import start_quickly
from bridgelib.core.runtime import Runtime, take_over_process
from bridgelib.core.settings import RuntimeSettings
from bridgelib.data.corpus import Corpus, TextRow, image_paths
from bridgelib.data.features.extraction import extract
from bridgelib.data.features.store import FeatureStore
from bridgelib.data.prepare import prepare_path
from bridgelib.data.settings import DataSettings
from bridgelib.inference.captioner_fitting import aligned_start
from bridgelib.inference.fit_settings import FitSettings

# The recipe for many photos, cut to one epoch and three beams.
_RECIPE = {"align.epochs": 3, "train.epochs": 1, "connector.keep": 0.33, "train.dropout": 0.3, "decode.beams": 3}
_GIVEN = {"init": "portal", "encoder": USUAL_ENCODER, "lm": USUAL_LM, "trust_remote_code": False}
_SCORED_SHARE = 0.25


@dataclass(frozen=True)
class Arithmetic:
    precision: str = "int8"
    as_on_avx2: bool = False  # It rounds as a CPU without bf16 and VNNI does, with this CPU's kernels.

    @contextmanager
    def runtime(self) -> Iterator[Runtime]:
        with ExitStack() as patches:
            for feature in ("runtime.has_bf16", "int8.has_vnni") if self.as_on_avx2 else ():
                patches.enter_context(patch(f"bridgelib.core.{feature}", return_value=False))
            yield take_over_process(RuntimeSettings("cpu", self.precision))

    def features(self, folder: Path) -> Path:
        return folder / f"features-{self.precision}-{self.as_on_avx2}"


@dataclass(frozen=True)
class Trial:
    settings: Mapping[str, Any] = field(default_factory=dict)
    arithmetic: Arithmetic = Arithmetic()
    whole_vocabulary: bool = False


TRIALS = {
    "default": Trial(),
    "unmerged": Trial({"connector.keep": 1.0}),
    "no-dropout": Trial({"train.dropout": 0.0}),
    "three-epochs": Trial({"train.epochs": 3}),
    "three-epochs-no-dropout": Trial({"train.epochs": 3, "train.dropout": 0.0}),
    "no-clipping": Trial({"train.token_clip": None}),
    "whole-vocabulary": Trial(whole_vocabulary=True),
    "bf16": Trial(arithmetic=Arithmetic("bf16")),
    "avx2": Trial(arithmetic=Arithmetic(as_on_avx2=True)),
}


def _split(corpus: Corpus) -> tuple[Corpus, list[TextRow]]:
    """Its last training photos are held out. A few of them stand for val, whose loss sets the guide's strength."""
    images = [image for image in corpus.images if image.split == "train"]
    held_out = [image.hash for image in images[-round(_SCORED_SHARE * len(images)) :]]
    splits = dict.fromkeys(held_out, "test") | dict.fromkeys(held_out[:32], "val")
    images = [image._replace(split=splits.get(image.hash, "train")) for image in images]
    texts = corpus.texts_of("train")
    return Corpus(images, texts, corpus.notes), [row for row in texts if row.hash in splits]


def _cider(model: CaptionModel, store: FeatureStore, rows: list[TextRow], decode: DecodeSettings) -> float:
    references = {row.hash: [own.text for own in rows if own.hash == row.hash] for row in rows}
    batches = batched(((store[image], Question()) for image in references), batch_size(model, decode))
    captions = [caption for batch in batches for caption in answer_batch(model, batch, decode, low=False)]
    texts = list(references.values())
    return CaptionScores.of(captions, texts, texts).summary()["cider"]


def _run_seed(folder: Path, names: list[str], seed: int) -> None:
    torch.set_num_threads(1)
    corpus, scored = _split(Corpus.load(folder / "corpus"))
    starts = {}
    for name in names:
        trial = TRIALS[name]
        settings = FitSettings.of(_GIVEN | {"seed": seed} | _RECIPE | dict(trial.settings))
        with trial.arithmetic.runtime() as runtime, ExitStack() as patches:
            torch.compiler.reset()  # torch compiles one function only a few times.
            store = FeatureStore(trial.arithmetic.features(folder))
            lm = LanguageModel.load_quickly(pinned("lm", USUAL_LM), runtime)
            if trial.arithmetic not in starts:
                starts[trial.arithmetic] = aligned_start(settings, corpus, store, lm)
            connector = replace(copy.deepcopy(starts[trial.arithmetic]), keep=settings.connector.keep)
            model, started = CaptionModel.start(connector, lm, settings.prompt), time.perf_counter()
            if trial.whole_vocabulary:
                patches.enter_context(patch.object(CaptionSet, "shortlist", return_value=None))
            train_frozen(model, corpus, store, settings.train, seed=seed)
            seconds, loss = time.perf_counter() - started, CaptionSet(model, store, scored).mean_loss(low=False)
            cider = partial(_cider, model, store, scored)
            print(
                f"{name}, seed {seed}: {seconds:.0f} s, loss {loss:.3f}, CIDEr {cider(settings.decode):.1f}", flush=True
            )
            if name == "default":
                print(f"no guide, seed {seed}: CIDEr {cider(replace(settings.decode, guidance=0)):.1f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("captions", type=Path, help="a table of captions")
    parser.add_argument("trials", nargs="*", choices=TRIALS, help="all of them, if none is named")
    parser.add_argument("--photos", type=int, default=1600, help="of which a quarter are scored")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1], help="each runs on a core of its own")
    options = parser.parse_args()
    names, spec = options.trials or list(TRIALS), EncoderSpec.of(pinned("encoder", USUAL_ENCODER), FeatureSettings())
    start_quickly()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        prepared = prepare_path("captions", options.captions, DataSettings(limit=options.photos), folder / "unpacked")
        prepared.corpus.save(folder / "corpus")
        paths = image_paths(_split(prepared.corpus)[0].images, Path(prepared.source.root), {})
        for arithmetic in dict.fromkeys(TRIALS[name].arithmetic for name in names):
            with arithmetic.runtime() as runtime:
                features = arithmetic.features(folder)
                extract(paths, spec, runtime, features, features.with_suffix(".pool"), patches=True)
        with ProcessPoolExecutor(len(options.seeds), get_context("spawn")) as pool:
            list(pool.map(partial(_run_seed, folder, names), options.seeds))


if __name__ == "__main__":
    main()
