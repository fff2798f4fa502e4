import json
import shutil
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bridgelib.core.errors import BridgeError
from bridgelib.data.demo.scenes import figures_named
from bridgelib.data.settings import DataSettings
from tests.tiny import picture, write_captions


def splits(corpus):
    return {image.file: image.split for image in corpus.images}


def class_folders(folder, names, each=6):
    for label, name in enumerate(names):
        (folder / name).mkdir(parents=True)
        for number in range(each):
            picture([label, number]).save(folder / name / f"{number}.PNG")
    return folder


def test_all_bad_files_are_named_at_once_and_skipping_shifts_no_row(captions, tmp_path):
    source, images = write_captions(tmp_path, 12), tmp_path / "images"
    good = set(captions(source).texts)
    (images / "1.png").unlink()
    (images / "4.png").write_bytes(b"")
    (images / "7.png").write_bytes((images / "7.png").read_bytes()[:200])
    with pytest.raises(BridgeError) as refusal:
        captions(source)
    problems = str(refusal.value).splitlines()[:-1]
    assert problems[0] == 'captions.csv, row 4: "1.png" is not in images/.'
    assert sorted(problem.split('"')[1] for problem in problems) == ["1.png", "4.png", "7.png"]
    skipped = captions(source, on_error="skip")
    assert skipped.notes["left_out"] == problems
    assert len(skipped.texts) == 18
    assert set(skipped.texts) < good


def test_splits_follow_content_and_stay_as_data_is_added(captions, tmp_path):
    before = splits(captions(write_captions(tmp_path, 100)))
    after = splits(captions(write_captions(tmp_path, 200)))
    assert before.items() < after.items()
    assert 140 < Counter(after.values())["train"] < 180
    assert splits(captions(tmp_path / "captions.csv", seed=1)) != after


def test_a_limit_is_a_sample_of_each_split_that_a_larger_one_keeps(captions, tmp_path):
    source = write_captions(tmp_path, 100)
    fewer, more = (splits(captions(source, limit=limit)) for limit in (3, 5))
    assert Counter(fewer.values()) == {"train": 3, "val": 3, "test": 3}
    assert fewer.items() < more.items()


def test_given_splits_stand_and_one_picture_never_lands_on_both_sides(captions, tmp_path):
    write_captions(tmp_path, 8)
    shutil.copy(tmp_path / "images/7.png", tmp_path / "images/copy.png")
    given = dict(zip([*range(8), "copy"], ["Train"] * 4 + ["dev", "validation", "test", "test", "train"], strict=True))
    (tmp_path / "c.csv").write_text(
        "image,caption,split\n" + "".join(f"{name}.png,x,{split}\n" for name, split in given.items())
    )
    corpus = captions(tmp_path / "c.csv")
    assert [split for _, split in sorted(splits(corpus).items())] == ["train"] * 4 + ["val"] * 2 + ["test"] * 2
    assert (corpus.notes["copies"]["across_splits"], corpus.notes["copies"]["examples"]) == (1, [["7.png", "copy.png"]])


def test_too_little_data_is_explained(captions, classes, tmp_path):
    assert Counter(splits(captions(write_captions(tmp_path, 4))).values()) == {"train": 2, "val": 2}
    with pytest.raises(BridgeError, match="at least 2 different images"):
        captions(write_captions(tmp_path, 3))
    with pytest.raises(BridgeError, match="at least 2 classes"):
        classes(class_folders(tmp_path / "classes", ["cat"]))


def test_class_folders_keep_their_labels_and_get_readable_names(classes, tmp_path):
    folder = class_folders(tmp_path / "classes", ["golden_retriever", "train", "قطة", "007", "NA"], each=2)
    (folder / ".ipynb_checkpoints").mkdir()
    (folder / "train" / "._0.PNG").write_bytes(b"junk")
    (tmp_path / "names.csv").write_text("Label;Name\n007;James Bond\n")
    corpus = classes(folder, class_names=str(tmp_path / "names.csv"))
    assert list(corpus.notes["names"].values()) == ["James Bond", "NA", "golden retriever", "train", "قطة"]
    for split in ("train", "test"):
        assert sorted(row.text for row in corpus.texts_of(split)) == list(corpus.notes["names"])


def test_class_folders_under_splits(classes, tmp_path):
    corpus = classes(class_folders(tmp_path, ["train/cat", "train/dog", "Valid/Cat", "Valid/dog"]))
    assert all(image.file.lower().startswith(image.split) for image in corpus.images)
    assert (corpus.scored_split, len(corpus.notes["names"])) == ("val", 2)


def test_class_tables_give_what_folders_give(classes, tmp_path):
    paths = sorted(class_folders(tmp_path / "classes", ["cat", "dog"]).rglob("*.PNG"))
    (tmp_path / "t.csv").write_text(
        "Path,Class\n" + "".join(f"{path.relative_to(tmp_path)},{path.parent.name}\n" for path in paths)
    )
    rows = [{"image": {"bytes": path.read_bytes()}, "label": int(path.parent.name == "dog")} for path in paths]
    names = json.dumps({"info": {"features": {"label": {"names": ["cat", "dog"]}}}})
    pq.write_table(pa.Table.from_pylist(rows, metadata={"huggingface": names}), tmp_path / "t.parquet")
    assert (
        classes(tmp_path / "t.csv").digest()
        == classes(tmp_path / "t.parquet").digest()
        == classes(tmp_path / "classes").digest()
    )


def test_a_limit_keeps_every_class(classes, tmp_path):
    corpus = classes(class_folders(tmp_path, "abcd", each=20), limit=8)
    assert set(Counter(row.text for row in corpus.texts_of("train")).values()) == {2}


def test_one_picture_with_two_labels_is_named(classes, tmp_path):
    class_folders(tmp_path, ["cat", "dog"])
    shutil.copy(tmp_path / "cat/0.PNG", tmp_path / "dog/copy.png")
    with pytest.raises(BridgeError, match="dog/copy.png.*the same picture.*cat/0.PNG"):
        classes(tmp_path)


def test_the_demo_gives_way_to_own_data():
    assert DataSettings().uses("demo")
    assert DataSettings(classes=None).uses("demo")
    assert not DataSettings(classes="mine").uses("demo")


def test_a_demo_caption_names_its_figures():
    assert figures_named("A small Red circle above a blue square.") == {"red circle", "blue square"}
