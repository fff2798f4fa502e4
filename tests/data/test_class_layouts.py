"""Classes and splits, from folders and from the tables among them."""

import pytest

from bridgelib.core.errors import BridgeError
from tests.data.files import images, lines, name_of, read, tar, write

PETS = ("cat", "dog")


def found(folder, files, source="", **settings):
    """Each image's label and split."""
    prepared = read("classes", write(folder, files), source, **settings)
    return {name_of(record, folder): (record.text, record.split) for record in prepared.records}


def labels(*arguments, **settings):
    return {name: label for name, (label, _) in found(*arguments, **settings).items()}


def by_parent(files):
    return {name: name.split("/")[-2] for name in files if name.endswith(".png")}


@pytest.mark.parametrize(
    ("train", "held_out", "split"),
    [
        ("training_set/{}", "test_set/{}", "test"),
        ("seg_train/seg_train/{}", "seg_test/seg_test/{}", "test"),
        ("download/Training/{}", "download/Testing/{}", "test"),
        ("train/{}", "eval/{}", "test"),
        ("Train Data/images/{}", "validation2017/{}", "val"),
        ("{}/train", "{}/valid", "val"),
    ],
)
def test_split_folders_are_no_classes(tmp_path, train, held_out, split):
    sides = {train: "train", held_out: split}
    expected = {name: (pet, sides[form]) for form in sides for pet in PETS for name in images(form.format(pet))}
    assert found(tmp_path, dict.fromkeys(expected)) == expected


@pytest.mark.parametrize("flat", ["test", "test/test", "test1/unknown", "seg_pred/seg_pred", "train/unlabeled", ""])
def test_a_folder_without_classes_is_unlabelled(tmp_path, flat):
    files = images(*(f"train/{pet}" for pet in PETS))
    prepared = read("classes", write(tmp_path, files | images(flat)))
    assert {name_of(record, tmp_path): record.text for record in prepared.records} == by_parent(files)
    assert [record.image for record in prepared.source.reading.unlabelled] == list(images(flat))


@pytest.mark.parametrize("names", [("bus", "train"), ("steam_train", "test_tube", "cat"), ("valid", "expired")])
def test_a_class_may_have_a_splits_word_in_its_name(tmp_path, names):
    assert labels(tmp_path, files := images(*names)) == by_parent(files)


@pytest.mark.parametrize(
    ("files", "cause", "remedy"),
    [
        (images("test/cat", "test/dog"), "only a test split", {"source": "test"}),
        (images("train", "test"), "have no labels", {"layout": "folders"}),
        (images("images", "masks"), "images/ does not look like a class", {"layout": "folders"}),
        (images("scans_part_1", "scans_part_2"), "does not look like a class", {"layout": "folders"}),
        (images("colour/cat", "colour/dog", "grey/cat", "grey/dog"), "either level", {"source": "colour"}),
        (images("train/cat", "train/dog", "test/cat", "spare/cat", "spare/dog"), "spare/", {"on_error": "skip"}),
        (
            images(*PETS) | {"t.csv": "image,label\ncat/0.png,dog\ndog/0.png,cat"},
            "in the folder",
            {"layout": "folders"},
        ),
        (images(*PETS) | {"notes.json": "{"}, "not valid JSON.*data.layout=folders", {"layout": "folders"}),
    ],
)
def test_an_unclear_folder_is_refused_with_advice_that_works(tmp_path, files, cause, remedy):
    with pytest.raises(BridgeError, match=cause):
        found(tmp_path, files)
    assert len(set(labels(tmp_path, files, **remedy).values())) == 2


def test_a_table_beside_folders_is_used_or_asked_about(tmp_path):
    expected = {f"site_{'ab'[n // 4]}/{n}.png": PETS[n % 2] for n in range(8)}
    rows = [f"{n},{PETS[n % 2]},{n * 7}" for n in range(8)]
    files = dict.fromkeys(expected) | {"meta.csv": lines(["image_id,dx,age", *rows])}
    with pytest.raises(BridgeError, match='Set data.columns.label. The label may be in "dx"'):
        found(tmp_path, files)
    assert labels(tmp_path, files, columns={"label": "dx"}) == expected


@pytest.mark.parametrize(
    "other",
    [
        {"cat_to_name.json": {"0": "cat", "1": "dog"}},
        {"class_dict.csv": "class_index,class\n0,cat\n1,dog\n"},
        {"sizes.csv": lines(["file,width", *(f"{name},{n % 2}" for n, name in enumerate(images(*PETS)))])},
        {"pets.tar": tar(images(*PETS)), "README.txt": "See cat/0.png for an example.\nThanks\n"},
        {"y_train.txt": "0\n1\n"},
    ],
)
def test_other_files_leave_class_folders_as_they_are(tmp_path, other):
    assert labels(tmp_path, images(*PETS) | other) == by_parent(images(*PETS))


@pytest.mark.parametrize("entry", ["{pet}/{n}", "{pet}/{n}.png", "images/{pet}/{n}.png {index}", r"D:\x\{pet}\{n}.PNG"])
def test_split_lists_beside_class_folders_match_by_folder_too(tmp_path, entry):
    test = {("cat", 0), ("dog", 1)}
    everything = [(pet, n) for pet in PETS for n in range(3)]
    lists = {
        f"meta/{split}.txt": lines(
            entry.format(pet=pet, n=n, index=PETS.index(pet))
            for pet, n in everything
            if ((pet, n) in test) == (split == "test")
        )
        for split in ("train", "test")
    }
    expected = {f"images/{pet}/{n}.png": (pet, "test" if (pet, n) in test else "train") for pet, n in everything}
    assert found(tmp_path, dict.fromkeys(expected) | lists) == expected


def test_a_list_that_could_mean_two_images_is_refused(tmp_path):
    with pytest.raises(BridgeError, match='test.txt, line 1: "0.png" could be cat/0.png or dog/0.png'):
        found(tmp_path, images(*PETS) | {"test.txt": "0.png\n"})


def test_a_competitions_download(tmp_path):
    files = images("train_images", "test_images", count=6) | {
        "train.csv": lines(["image_id,label", *(f"{n},{PETS[n % 2]}" for n in range(6))]),
        "test.csv": lines(["image_id", *map(str, range(6))]),
        "sample_submission.csv": lines(["image_id,label", *(f"{n},cat" for n in range(6))]),
    }
    assert labels(tmp_path, files) == {f"train_images/{n}.png": PETS[n % 2] for n in range(6)}


def test_a_flat_val_folder_takes_its_labels_from_its_own_table(tmp_path):
    files = images("train/cat/images", "train/dog/images") | images("val/images", count=2, name="v{}.png")
    files |= {"val/val_annotations.txt": "v0.png\tdog\t0\t1\t7\t7\nv1.png\tcat\t2\t1\t7\t7\n"}
    result = found(tmp_path, files | {"train/cat/cat_boxes.txt": "0.png\t0\t1\t7\t7\n"})
    assert (result["val/images/v0.png"], result["train/dog/images/0.png"]) == (("dog", "val"), ("dog", "train"))
    assert len(result) == 8


def task(n, *choices, cancelled=False):
    result = [{"from_name": "pet", "type": "choices", "value": {"choices": list(choices)}}]
    data = {"image": f"/data/upload/3/0a1b2c3{n}-pic_{n}.png", "label": "a model's guess"}
    return {"data": data, "annotations": [{"result": result, "was_cancelled": cancelled}]}


SIX = [(f"pic {n}.png", PETS[n % 2]) for n in range(6)]
TABLES = {
    "one-hot.csv": lines(
        ["file, cat, dog", *(f"{name}, {int(pet == 'cat')}, {int(pet == 'dog')}" for name, pet in SIX)]
    ),
    "floats.csv": lines(
        ["image_id,n,cat,dog", *(f"{name[:-4]},7,{float(pet == 'cat')},{float(pet == 'dog')}" for name, pet in SIX)]
    ),
    "spaces.txt": lines(f"{name} {pet}" for name, pet in SIX),
    "lists.csv": lines(["image,labels", *(f"{name},['{pet}']" for name, pet in SIX)]),
    "by-value.csv": lines(["Bild,class", *(f"{name},{pet}" for name, pet in SIX)]),
    "keyed.json": dict(SIX),
    "by-class.json": {pet: [name for name, own in SIX if own == pet] for pet in PETS},
    "studio.json": [task(n, pet) for n, (_, pet) in enumerate(SIX)],
    "studio.csv": lines(
        ["image,choice", *(f"/data/local-files/?d=my/pics/{name.replace(' ', '%20')},{pet}" for name, pet in SIX)]
    ),
    "coco.json": {
        "images": [{"id": n, "file_name": name} for n, (name, _) in enumerate(SIX)],
        "categories": [{"id": n, "name": pet} for n, pet in enumerate(PETS)],
        "annotations": [{"image_id": n, "category_id": n % 2} for n in range(6)],
    },
}


@pytest.mark.parametrize("name", TABLES)
def test_every_kind_of_table_gives_the_same_labels(tmp_path, name):
    expected = {f"pics/{image}": pet for image, pet in SIX}
    assert labels(tmp_path, dict.fromkeys(expected) | {name: TABLES[name]}, name) == expected


def test_cubs_lists(tmp_path):
    expected = {f"CUB/images/x/{n}.png": (f"00{n % 2}.Sea gull", "train" if n < 4 else "test") for n in range(6)}
    files = {
        "CUB/images.txt": lines(f"{n} x/{n}.png" for n in range(6)),
        "CUB/image_class_labels.txt": lines(f"{n} {n % 2}" for n in reversed(range(6))),
        "CUB/classes.txt": "0 000.Sea gull\n1 001.Sea gull\n",
        "CUB/train_test_split.txt": lines(f"{n} {int(n < 4)}" for n in range(6)),
    }
    assert found(tmp_path, dict.fromkeys(expected) | files) == expected


@pytest.mark.parametrize(
    "cells",
    [
        ["cat", "dog", "cat|dog"],
        ["cat", "dog", "fish;bird"],
        ["cat", "dog", '"cat,fish"'],
        ["cat", "dog", '"cat, dog"'],
        ["1", "2", "1 2"],
        ["cat", "dog", "\"['cat', 'dog']\""],
        ["cat", "dog", '"[1, 2]"'],
        ["a b", "a c", "b c", "a b c"],
    ],
)
def test_several_labels_in_a_cell_are_refused_by_name(tmp_path, cells):
    rows = [f"{n}.png,{cell}" for n, cell in enumerate(cells * 2)]
    with pytest.raises(BridgeError, match=r"row \d has several labels"):
        found(tmp_path, images("", count=len(rows)) | {"t.csv": lines(["image,label", *rows])}, "t.csv")


@pytest.mark.parametrize(
    ("cells", "names"),
    [
        (["sea lion", "lion", "sea", "golden retriever", "tabby cat"], None),
        (["red car", "red bus", "blue car", "blue bus"], None),
        ([f"Audi {model} {year}" for model in ("A4", "A5", "A4 GT", "A5 GT") for year in (2007, 2012)], None),
        (["tench, Tinca tinca", "goldfish, Carassius auratus"], None),
        (["red", "panda", "red panda"], "label,name\nred panda,red panda\n"),
    ],
)
def test_a_class_with_several_words_is_one_class(tmp_path, cells, names):
    rows = [f'{n}.png,"{cell}"' for n, cell in enumerate(cells * 2)]
    files = images("", count=len(rows)) | {"t.csv": lines(["image,label", *rows]), "names.csv": names}
    assert set(labels(tmp_path, files, "t.csv", **{"class_names": "names.csv"} if names else {}).values()) == set(cells)


def test_two_marks_are_an_odd_row_and_no_mark_or_a_cancelled_task_is_no_label(tmp_path):
    files = {name: None for name, _ in SIX} | images("", name="pic {}.png", count=8)
    files["t.csv"] = TABLES["one-hot.csv"] + "pic 6.png, 1, 1\npic 7.png, 0, 0\n"
    files["t.json"] = [*TABLES["studio.json"], task(6, *PETS), task(7, "cat", cancelled=True)]
    for name in ("t.csv", "t.json"):
        with pytest.raises(BridgeError, match='several labels, "cat" and "dog"'):
            found(tmp_path, files, name)
        assert labels(tmp_path, files, name, on_error="skip") == dict(SIX)


def test_two_classes_cannot_have_one_name(tmp_path):
    files = images("x/SeaLake", "x/sea_lake") | {"names.csv": "label,name\nsea_lake,lagoon\n"}
    with pytest.raises(BridgeError, match="SeaLake and sea_lake both have the name"):
        found(tmp_path, files, "x")
    assert len(found(tmp_path, files, "x", class_names="names.csv")) == 6


def test_a_latin_1_name_is_an_odd_file(tmp_path):
    files = images(*PETS) | {"cat/caf\udce9.png": None}
    with pytest.raises(BridgeError, match=r"caf\\udce9.png.* is not UTF-8"):
        found(tmp_path, files)
    prepared = read("classes", tmp_path, on_error="skip")
    prepared.corpus.save(tmp_path / ".corpus")
    assert (len(prepared.corpus.images), len(prepared.corpus.notes["left_out"])) == (6, 1)


@pytest.mark.parametrize("marks", ["is_train,is_valid", "indoors,blurred"])
def test_facts_about_an_image_are_no_one_hot_classes(tmp_path, marks):
    rows = [f"{n}.png,{PETS[n % 2]},{n % 2},{1 - n % 2 if '_' in marks else n // 4}" for n in range(8)]
    with pytest.raises(BridgeError, match="Set data.columns.label"):
        found(tmp_path, images("", count=8) | {"t.csv": lines([f"image,dx,{marks}", *rows])}, "t.csv")


def test_a_download_with_namesakes_in_each_split_and_a_log(tmp_path):
    table = lines(["filename,label", *(f"{n}.png,{PETS[n % 2]}" for n in range(4))])
    files = images("train", "test", count=4) | {"Training_set.csv": table, "Testing_set.csv": table}
    assert found(tmp_path, files) == {
        name: (PETS[int(name[-5]) % 2], name[:-6]) for name in files if name.endswith("png")
    }
    files = images("x/pics", count=4) | {"x/labels.csv": table, "x/training_log.csv": "epoch,loss\n1,2\n"}
    assert len(found(tmp_path, files, "x")) == 4


def test_tables_of_names_alone_are_split_lists(tmp_path):
    lists = {"train.csv": "file\ncat/0.png\ncat/1.png\ndog/0.png\ndog/2.png", "test.csv": "file\ncat/2.png\ndog/1.png"}
    assert {name for name, (_, split) in found(tmp_path, images(*PETS) | lists).items() if split == "test"} == {
        "cat/2.png",
        "dog/1.png",
    }


def test_a_test_split_with_withheld_labels_is_unlabelled(tmp_path):
    rows = [*(f"{n}.png,{n % 2},train" for n in range(6)), "6.png,-1,test", "7.png,-1,test"]
    files = images("", count=8) | {"t.csv": lines(["image,label,split", *rows])}
    assert labels(tmp_path, files, "t.csv") == {f"{n}.png": str(n % 2) for n in range(6)}
