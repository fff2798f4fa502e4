import io

import pytest
from PIL import Image

from bridgelib.core.errors import BridgeError
from bridgelib.data.corpus import UNLABELLED
from bridgelib.data.settings import DataSettings
from tests.data.files import images, lines, png, read, write

LABELLED = images("pets/train/cat", "pets/train/dog", "pets/test/cat", "pets/test/dog")
ROWS = [f"{name.removeprefix('pets/')},{name.split('/')[2]}" for name in LABELLED]


def pool(folder, files, source="pets", **settings):
    corpus = read("classes", write(folder, LABELLED | files), source, **settings).corpus
    assert {row.text for row in corpus.texts} == {"cat", "dog"}
    return sorted(image.file for image in corpus.images if image.split == UNLABELLED)


@pytest.mark.parametrize("given", ["more", "more.csv", "more.jsonl", "more.txt", "pets/train/extra"])
def test_data_unlabelled_is_a_folder_or_a_table_and_may_lie_among_the_classes(tmp_path, given):
    files = images(given if "/" in given else "more/deep", name="u{}.png", count=2)
    files |= {
        "more.csv": lines(["image", *files]),
        "more.jsonl": lines({"file": name} for name in files),
        "more.txt": lines(files),
    }
    assert pool(tmp_path, files, unlabelled=given) == ["u0.png", "u1.png"]


def test_rows_without_a_label_and_a_folder_named_unlabelled_are_used(tmp_path):
    files = images("pets/train", name="u{}.png", count=2) | {"t.csv": lines(["image,label", *ROWS, "train/u0.png,"])}
    assert pool(tmp_path / "a", files, "t.csv", images="pets") == ["u0.png"]
    assert pool(tmp_path / "b", images("pets/unlabelled", name="u{}.png", count=1)) == ["u0.png"]


def test_no_image_that_may_be_for_a_test_is_used(tmp_path):
    saved_again = io.BytesIO()
    Image.open(io.BytesIO(png("pets/test/cat/0.png"))).save(saved_again, "BMP")
    files = {
        "more/same.png": png("pets/test/dog/0.png"),
        "more/copy.bmp": saved_again.getvalue(),
        "more/good.png": None,
    }
    files |= images("more/test", "pets/seg_pred")
    assert pool(tmp_path / "a", files, unlabelled="more", group_copies=False) == ["good.png"]
    assert pool(tmp_path / "a", {}, unlabelled="pets/test") == []

    files = images("pets/test", name="u{}.png") | {"more/renamed.png": png("pets/test/u0.png"), "more/good.png": None}
    rows = ["image,label,split", *(f"{row}," for row in ROWS), "test/u0.png,,", "test/u1.png,,test"]
    assert pool(tmp_path / "b", files | {"pets/t.csv": lines(rows)}, "pets/t.csv", unlabelled="more") == ["good.png"]


def test_a_pool_moves_no_split_and_its_changes_are_seen(tmp_path):
    write(tmp_path, images("pets/cat", "pets/dog", "more", count=6))
    alone, pooled = read("classes", tmp_path, "pets"), read("classes", tmp_path, "pets", unlabelled="more")
    assert pooled.corpus.images[:-6] == alone.corpus.images
    write(tmp_path, {"more/0.png": png("another")})
    assert read("classes", tmp_path, "pets", unlabelled="more").source.digest() != pooled.source.digest()


def test_bad_unlabelled_images_are_named_or_skipped(tmp_path):
    files = {"more/cut.png": png("cut")[:99], "more/good.png": None, "none/notes.md": ""}
    for given, message in (
        ("more", r'"cut\.png" cannot be read'),
        ("none", "holds no images"),
        ("x", "does not exist"),
    ):
        with pytest.raises(BridgeError, match=message):
            pool(tmp_path, files, unlabelled=given)
    assert pool(tmp_path, files, unlabelled="more", on_error="skip") == ["good.png"]
    with pytest.raises(BridgeError, match="is the demo"):
        DataSettings(unlabelled="more")
