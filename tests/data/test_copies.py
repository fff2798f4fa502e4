import itertools
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from bridgelib.data import copies
from bridgelib.data.corpus import Corpus
from bridgelib.data.demo.digits import write_digits
from bridgelib.data.demo.scenes import draw_scenes
from bridgelib.data.summary import summary
from tests.data.files import lines, name_of, read, write


def photo(seed, size=(96, 72)):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (9, 12, 3), np.uint8)).resize(size)


def save(folder, name, seed, **options):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    photo(seed, options.pop("size", (96, 72))).save(folder / name, **options)


def sides(prepared, folder):
    return {name_of(record, folder): record.split for record in prepared.records}


def test_copies_share_a_split_and_the_other_images_keep_theirs(tmp_path):
    for n in range(60):
        save(tmp_path, f"{'ab'[n % 2]}/{n}.png", n)
    before = sides(read("classes", tmp_path), tmp_path)
    for n in range(30):
        save(tmp_path, f"{'ab'[n % 2]}/{n}.jpg", n, quality=60)
        save(tmp_path, f"{'ab'[n % 2]}/{n}.webp", n, size=(48, 36))
    prepared = read("classes", tmp_path)
    after = sides(prepared, tmp_path)
    assert len(after) == len(prepared.corpus.texts) == 120
    assert all(split == after[f"{name.partition('.')[0]}.png"] for name, split in after.items())
    assert all(after[name] == before[name] for name in before if int(name[2:-4]) >= 30)
    assert "90 files are copies of 30 photos" in summary(prepared)


def test_a_copy_in_a_given_split_moves_to_the_held_out_side_with_its_own_label(tmp_path):
    for n, folder in enumerate(["train/a", "train/b", "test/a", "test/b"]):
        save(tmp_path, f"{folder}/{n}.png", n)
    save(tmp_path, "train/b/copy.jpg", 2, size=(200, 150))
    prepared = read("classes", tmp_path)
    assert [(one.split, one.text) for one in prepared.records if "copy" in one.image] == [("test", "b")]
    assert prepared.corpus.notes["copies"]["across_splits"] == 1


def test_a_benchmark_that_shares_images_can_opt_out(tmp_path):
    for n in range(8):
        save(tmp_path, f"{n}.png", n)
    rows = [f"{n}.png,{split}?,x,{split}" for split in ("train", "test") for n in range(8 if split == "train" else 6)]
    write(tmp_path, {"t.csv": lines(["image,question,answer,split", *rows])})
    prepared = read("captions", tmp_path, "t.csv", group_copies=False)
    prepared.corpus.save(tmp_path / "corpus")
    assert (corpus := Corpus.load(tmp_path / "corpus")) == prepared.corpus
    assert [row.question for row in corpus.texts_of("test")] == ["test?"] * 6
    assert [row.question for row in corpus.texts_of("train") + corpus.texts_of("val")] == ["train?"] * 8
    assert "data.group_copies is false, so 6 photos are in more than one split" in summary(prepared)


def test_a_sample_has_no_photo_on_two_sides(tmp_path):
    for n, suffix in itertools.product(range(24), ("png", "jpg")):
        save(tmp_path, f"{'ab'[n % 2]}/{n}.{suffix}", n)
    found = sides(read("classes", tmp_path, limit=12), tmp_path)
    assert len({(name.partition(".")[0], split) for name, split in found.items()}) == len(
        {name.partition(".")[0] for name in found}
    )
    assert Counter(found.values())["train"] == 12


def test_a_photo_with_many_copies_is_one_group(tmp_path):
    names = [f"{side}-{quality}.jpg" for side in (60, 100, 140) for quality in range(88, 96)]
    for name in names:
        save(tmp_path, name, 0, size=(int(name[:-7]),) * 2, quality=int(name[-6:-4]))
    paths = [str(tmp_path / name) for name in names]
    assert set(copies.group_copies(paths, list(map(copies.thumbnail, paths)))) == {0}


def test_the_trees_find_the_pairs_that_comparing_all_would():
    generator = np.random.default_rng(0)
    points = generator.normal(size=(3000, 12)) @ generator.normal(scale=10, size=(12, 192))
    points = (
        np.vstack([points, points[:500] + generator.normal(scale=2, size=(500, 192))]).clip(-128, 127).astype(np.int8)
    )
    exact, reach = points.astype(float), copies._reach(points)
    distances = (exact**2).sum(1)[:, None] + (exact**2).sum(1) - 2 * exact @ exact.T
    plain = {
        (one, other) for one, other in np.argwhere(distances <= np.maximum.outer(reach, reach)).tolist() if one < other
    }
    assert len(plain) >= 500
    assert copies._near_pairs(points) == plain


@pytest.mark.parametrize("task", ["captions", "classes"])
def test_the_demos_drawings_and_digits_are_no_copies(tmp_path, task):
    source = draw_scenes(tmp_path, 0) if task == "captions" else write_digits(tmp_path)
    assert read(task, tmp_path, source).corpus.notes["copies"]["photos"] == 0


def test_flat_sea_tiles_are_no_copies(real_data):
    paths = [str(path) for path in (real_data / "classes/eurosat").glob("[Ss]ea*/*")]
    assert len(set(copies.group_copies(paths, list(map(copies.thumbnail, paths))))) == len(paths) == 100
