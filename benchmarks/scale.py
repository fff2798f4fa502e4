"""Each stage's time and peak memory as the data grows, through DVC. The models are tiny, so the data's cost shows."""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path

import yaml

from benchmarks import synthetic
from bridgelib.pipeline.scaffold import create_project

type Cost = tuple[float, float]  # seconds and GB
_CAPTIONS_AN_IMAGE, _CLASSES = 5, 20


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument("--images", type=int, nargs="*", default=[6_000, 60_000], help="sizes for every stage")
    parser.add_argument("--rows", type=int, nargs="*", default=[55_800, 558_000], help="sizes for prepare alone")
    options = parser.parse_args()
    _report(_whole_pipeline, options.images, "images")
    _report(_prepare_llava, options.rows, "rows")


def _report(run: Callable[[Path, int], dict[str, Cost]], sizes: list[int], unit: str) -> None:
    columns = []
    for size in sizes:
        with tempfile.TemporaryDirectory() as folder:
            columns.append(run(Path(folder), size))
    if columns:
        print(f"\n| stage | {' | '.join(f'{size:,} {unit}' for size in sizes)} |\n|---|{'---|' * len(sizes)}")
        for name in columns[0]:
            print(f"| {name} | {' | '.join('{:.0f} s, {:.2f} GB'.format(*costs[name]) for costs in columns)} |")


def _whole_pipeline(folder: Path, count: int) -> dict[str, Cost]:
    names, captions = synthetic.write_images(folder / "images", count), synthetic.captions()
    _write_table(folder / "captions.csv", "caption", zip(names * _CAPTIONS_AN_IMAGE, captions, strict=False))
    _write_table(folder / "classes.csv", "label", ((name, f"kind {n % _CLASSES}") for n, name in enumerate(names)))
    # In a process of its own: a child's peak memory starts from its parent's.
    subprocess.run([sys.executable, "-m", "benchmarks.synthetic", folder], check=True)

    create_project(project := folder / "project", {key: folder / f"{key}.csv" for key in ("captions", "classes")})
    params = yaml.safe_load((project / "params.yaml").read_bytes())
    params |= {"encoder": str(folder / "encoder"), "lm": str(folder / "lm")}
    params["align"]["epochs"] = params["train"]["epochs"] = 1
    (project / "params.yaml").write_text(yaml.safe_dump(params))
    return {name: _stage(project, name) for name in yaml.safe_load((project / "dvc.yaml").read_bytes())["stages"]}


def _prepare_llava(folder: Path, count: int) -> dict[str, Cost]:
    """As LLaVA's pretraining set is laid out: one JSON list, and an image a row."""
    names = synthetic.write_images(folder / "images", count)
    with (folder / "chat.json").open("w") as file:
        for number, (name, caption) in enumerate(zip(names, islice(synthetic.captions(), count), strict=True)):
            turns = [{"from": "human", "value": "Describe it.\n<image>"}, {"from": "gpt", "value": caption}]
            file.write("[,"[bool(number)] + json.dumps({"id": str(number), "image": name, "conversations": turns}))
        file.write("]")
    create_project(project := folder / "project", {"captions": folder / "chat.json"})
    costs = {name: _stage(project, name) for name in ("watch", "prepare_captions")}
    return costs | {"watch, with nothing changed": _stage(project, "watch")}


def _write_table(path: Path, column: str, rows: Iterable[tuple[str, str]]) -> None:
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("image", column), *rows])


def _stage(project: Path, name: str) -> Cost:
    """DVC's hashing and copying are in the time. The memory is the larger of DVC's and the stage's."""
    start = time.perf_counter()
    process = subprocess.Popen(["dvc", "repro", "--quiet", "--single-item", name], cwd=project)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{name} failed.")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


if __name__ == "__main__":
    main()
