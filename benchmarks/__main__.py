"""Time each case beside its baseline. Each side has a process of its own, for its own peak memory."""

import argparse
import importlib.util
import multiprocessing
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks import adapter, captions, commands, features, pretrained, serving
from benchmarks.case import Bench
from benchmarks.measure import Result, encode, matrix_product_limit, measure, prepare, with_other_models
from bridgelib.core.settings import PRECISIONS, RuntimeSettings

CASES = captions.CASES | features.CASES | adapter.CASES | commands.CASES | pretrained.CASES | serving.CASES
_ON_FEATURES = {"train", "train-unmerged", "train-short", "train-single", "lora", "statistics", "read"}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"all, unless some are named: {', '.join(CASES)}")
    parser.add_argument("--captions", type=Path, help="a caption file, best with five captions an image; else the demo")
    parser.add_argument(
        "--model", type=Path, default=Path("data/models/captioner"), help="a captioner of the default models"
    )
    parser.add_argument("--lm", help="time this language model in place of the bundle's; its own code may run")
    parser.add_argument("--encoder", help="and this encoder")
    parser.add_argument("--precision", default="auto", choices=PRECISIONS)
    parser.add_argument("--share", type=float, default=1.0, help="of the usual number of images, for slow models")
    options = parser.parse_args()
    if unknown := set(options.cases) - CASES.keys():
        parser.error(f"there is no case {min(unknown)}")
    if not options.model.exists():
        parser.error(f"{options.model} does not exist. Run `make repro` first.")
    names = options.cases or [name for name in CASES if name != "openvino" or importlib.util.find_spec("openvino")]

    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch), options.model, RuntimeSettings(precision=options.precision), options.share)
        if options.lm or options.encoder:
            bench = replace(bench, bundle=_apart(with_other_models, bench, options.encoder, options.lm))
        if set(names) - adapter.CASES.keys():
            _apart(prepare, bench, options.captions)
        if set(names) & _ON_FEATURES:
            _apart(encode, bench)
        limit = _apart(matrix_product_limit, bench)
        print(f"Matrix-product limit: {limit / 1e9:.0f} GFLOP/s\n")
        print(
            "| work | baseline | bridgelib | ratio | peak memory, GB | share of the limit |\n|---|---|---|---|---|---|"
        )
        results: dict[str, Result] = {}
        for case in (CASES[name] for name in names):
            for side in (case.baseline, case.ours):
                if repr(side) not in results:
                    results[repr(side)] = _apart(measure, side, bench)
            baseline, ours = results[repr(case.baseline)], results[repr(case.ours)]
            share = f"{ours.flop_a_second / limit:.0%}" if ours.flop_a_second else ""
            scores = "" if ours.cider is None else f", CIDEr {baseline.cider:.1f} → {ours.cider:.1f}"
            print(
                f"| {case.title}{scores} | {baseline.rate:.3g} | {ours.rate:.3g} {case.unit}/s "
                f"| {ours.rate / baseline.rate:.1f}x | {baseline.gigabytes:.1f} → {ours.gigabytes:.1f} | {share} |",
                flush=True,
            )
    if not options.cases:
        print("", *commands.start_up_times(), sep="\n")


def _apart(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


if __name__ == "__main__":
    main()
