"""Captions, questions and their images, in the shapes that people publish."""

import base64
import csv
import io
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bridgelib.core.errors import BridgeError
from bridgelib.core.formats import file_digest
from tests.data.files import images, lines, name_of, png, read, tar, write

SIX = range(6)
PICTURES = images("pics", count=6)
CAPTIONS = [(f"pics/{n}.png", "", f"Photo {n}.") for n in SIX]
ANSWERS = [(f"pics/{n}.png", f"Which {n}?", f"Photo {n}.") for n in SIX]


def rows(folder, files, source="", **settings):
    prepared = read("captions", write(folder, files), source, **settings)
    return sorted((name_of(record, folder), record.question, record.text) for record in prepared.records)


def splits(folder, files, source="", **settings):
    return {
        name_of(one, folder): one.split for one in read("captions", write(folder, files), source, **settings).records
    }


def table(form, header="image,caption", numbers=SIX):
    return lines([header, *(form.format(n=n) for n in numbers)])


def parquet(records):
    pq.write_table(pa.Table.from_pylist(records), content := io.BytesIO())
    return content.getvalue()


def workbook(sheets, merges=""):
    """The least that is an .xlsx file."""

    def cell(value):
        return f'<c t="inlineStr"><is><t>{value}</t></is></c>' if isinstance(value, str) else f"<c><v>{value}</v></c>"

    kind = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    links = '<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships">{}</Relationships>'
    with zipfile.ZipFile(content := io.BytesIO(), "w") as book:
        book.writestr(
            "_rels/.rels", links.format(f'<Relationship Id="r" Type="{kind}/officeDocument" Target="xl/workbook.xml"/>')
        )
        names = "".join(f'<sheet name="{name}" sheetId="{n + 1}" r:id="r{n}"/>' for n, name in enumerate(sheets))
        book.writestr("xl/workbook.xml", f'<workbook xmlns:r="{kind}"><sheets>{names}</sheets></workbook>')
        targets = (
            f'<Relationship Id="r{n}" Type="{kind}/worksheet" Target="worksheets/s{n}.xml"/>'
            for n in range(len(sheets))
        )
        book.writestr("xl/_rels/workbook.xml.rels", links.format("".join(targets)))
        for n, grid in enumerate(sheets.values()):
            body = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in grid)
            book.writestr(f"xl/worksheets/s{n}.xml", f"<worksheet><sheetData>{body}</sheetData>{merges}</worksheet>")
    return content.getvalue()


CAPTION_FILES = {
    "elsewhere.csv": table("/mnt/old/set/pics/{n}.png,Photo {n}."),
    "renamed.csv": table("/home/me/Pictures/{n}.png,Photo {n}."),
    "two-machines.csv": table("/a/pics/{n}.png,Photo {n}.", numbers=range(3))
    + table(r"C:\b\{n}.png,Photo {n}.", numbers=range(3, 6)),
    "urls.csv": table("s3://bucket/pics/{n}.png,Photo {n}."),
    "ids.csv": table("{n},Photo {n}.", "image_id,caption"),
    "float-ids.csv": table("{n}.0,Photo {n}.", "image_id,caption"),
    "tuple.csv": table("{n}.png,\"('Photo {n}.',)\""),
    "once-a-csv.jsonl": lines({"image": f"{n}.png", "raw": f'["Photo {n}."]'} for n in SIX),
    "pandas.json": {"image": {str(n): f"{n}.png" for n in SIX}, "caption": {str(n): f"Photo {n}." for n in SIX[::-1]}},
    "list.csv": table("{n}.png,['Photo {n}.']"),
    "records.csv": table("{n}.png,\"[{{'raw': 'Photo {n}.', 'id': 1}}]\"", "image,sentences"),
    "space.token": "0.png#0 Photo 0.\n" + lines(f"{n}.png#0\tPhoto {n}." for n in range(1, 6)),
    "long.tsv": table('{n}.png\t"Photo {n}."\t' + "x" * 140_000, "image\tcaption\tnotes"),
    "keyed.json": {f"{n}.png": [f"Photo {n}."] for n in SIX},
    "keyed-by-id.json": {str(n): {"caption": f"Photo {n}.", "size": [1, 1]} for n in SIX},
    "wrapped.json": {"version": 1, "data": [{"image_path": f"{n}.png", "caption": f"Photo {n}."} for n in SIX]},
    "studio.json": [
        {
            "data": {"captioning": f"{n}.png"},
            "annotations": [{"result": [{"from_name": "c", "value": {"text": [f"Photo {n}."]}}]}],
        }
        for n in SIX
    ],
    "book.xlsx": workbook(
        {
            "About": [["Made in 2020"]],
            "Data": [["My photos"], ["Image ID", "Caption"], *([n, f"Photo {n}."] for n in SIX)],
        }
    ),
}


@pytest.mark.parametrize("name", CAPTION_FILES)
def test_every_kind_of_file_gives_the_same_captions(tmp_path, name):
    assert rows(tmp_path, PICTURES | {name: CAPTION_FILES[name]}, name) == CAPTIONS


def messages(n, question, **more):
    turns = [("system", "Be brief."), ("user", question), ("assistant", [{"type": "text", "text": f"Photo {n}."}])]
    return {"messages": [{"role": role, "content": content} for role, content in turns]} | more


def parts(n, **image):
    return [image, {"type": "text", "text": f"Which {n}?"}]


def llava(n):
    return [{"from": "human", "value": f"<image>\nWhich {n}?"}, {"from": "gpt", "value": f"Photo {n}."}]


def vqa(name, split="train2014"):
    questions = [{"image_id": n, "question_id": 10 + n, "question": f"Which {n}?"} for n in SIX]
    answers = [
        {"question_id": 10 + n, "image_id": n, "answers": [{"answer": f"Photo {n}.", "answer_id": 1}]} for n in SIX
    ]
    return {
        f"{name}/v2_OpenEnded_mscoco_{split}_questions.json": {"questions": questions},
        f"{name}/v2_mscoco_{split}_annotations.json": {"annotations": answers[::-1]},
    }


QUESTION_FILES = {
    "factory.json": [messages(n, f"<image>Which {n}?", images=[f"{n}.png"]) for n in SIX],
    "trl.jsonl": lines(messages(n, parts(n, type="image"), images=[f"{n}.png"]) for n in SIX),
    "qwen.jsonl": lines(messages(n, parts(n, type="image", image=f"file:///old/pics/{n}.png")) for n in SIX),
    "openai.jsonl": lines(messages(n, parts(n, type="image_url", image_url={"url": f"{n}.png"})) for n in SIX),
    "llava.parquet": parquet([{"image": f"{n}.png", "conversations": llava(n)} for n in SIX]),
    "columns.parquet": parquet(
        [
            {"image": f"{n}.png", "conversations": {key: [turn[key] for turn in llava(n)] for key in ("from", "value")}}
            for n in SIX
        ]
    ),
    "by-question.json": {f"q{n}": {"imageId": n, "question": f"Which {n}?", "answer": f"Photo {n}."} for n in SIX},
}


@pytest.mark.parametrize("name", QUESTION_FILES)
def test_every_kind_of_file_gives_the_same_questions(tmp_path, name):
    assert rows(tmp_path, PICTURES | {name: QUESTION_FILES[name]}, name) == ANSWERS


@pytest.mark.parametrize("source", ["", *vqa("annotations")])
def test_vqas_pair_of_files(tmp_path, source):
    names = [f"train2014/COCO_train2014_{n:012}.png" for n in SIX]
    expected = [(name, *row[1:]) for name, row in zip(names, ANSWERS, strict=True)]
    assert rows(tmp_path, dict.fromkeys(names) | vqa("annotations"), source) == expected


def test_a_conversation_may_hold_its_image(tmp_path):
    files = {
        "a.parquet": parquet(
            [{"image": {"bytes": png(f"pics/{n}.png"), "path": None}, "conversations": llava(n)} for n in SIX]
        ),
        "b.jsonl": lines(
            messages(
                n,
                parts(
                    n,
                    type="image_url",
                    image_url={"url": f"data:image/png;base64,{base64.b64encode(png(f'pics/{n}.png')).decode()}"},
                ),
            )
            for n in SIX
        ),
    }
    write(tmp_path, PICTURES | files)
    expected = sorted((file_digest(tmp_path / name), *rest, ()) for name, *rest in ANSWERS)
    assert [read("captions", tmp_path, name).corpus.texts for name in files] == [expected] * 2


def test_a_spreadsheet_has_merged_cells_and_a_sheet_for_each_split(tmp_path):
    grid = [["image", "caption"], ["0.png", "A"], ["", "B"], *([f"{n}.png", "C"] for n in range(1, 6))]
    merged = workbook({"one": grid}, '<mergeCells count="1"><mergeCell ref="A2:A3"/></mergeCells>')
    assert rows(tmp_path, PICTURES | {"a.xlsx": merged}, "a.xlsx")[:2] == [("pics/0.png", "", text) for text in "AB"]
    sheets = {"Train": [grid[0], *grid[3:6]], "Validation": [grid[0], *grid[6:]]}
    assert splits(tmp_path, {"b.xlsx": workbook(sheets)}, "b.xlsx") == {
        f"pics/{n}.png": "train" if n < 4 else "val" for n in range(1, 6)
    }
    with pytest.raises(BridgeError, match="several tables: old, new"):
        rows(tmp_path, {"c.xlsx": workbook({"old": grid, "new": grid})}, "c.xlsx")


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ('["A, b", "It\'s c"]', ["A, b", "It's c"]),
        ("['A' 'B'\n 'C']", ["A", "B", "C"]),
        ("[0.1, 0.2, 0.5, 0.9]", None),
        ("[Music] A band plays [twice]", None),
        ('{"total": 4}', None),
    ],
)
def test_a_list_in_a_cell_is_several_captions_and_other_brackets_are_text(tmp_path, cell, expected):
    csv.writer(text := io.StringIO()).writerows([("image", "caption"), *((name, cell) for name in PICTURES)])
    found = rows(tmp_path, PICTURES | {"t.csv": text.getvalue()}, "t.csv")
    assert [caption for name, _, caption in found if name == "pics/0.png"] == (expected or [cell])


def test_a_column_has_one_role(tmp_path):
    files = PICTURES | {"t.csv": table("{n}.png,Photo {n}.", "image,prompt")}
    assert rows(tmp_path, files, "t.csv", columns={"caption": "prompt"}) == CAPTIONS
    with pytest.raises(BridgeError, match='"prompt" cannot be the question and something else'):
        rows(tmp_path, files, "t.csv", columns={"caption": "prompt", "question": "prompt"})


@pytest.mark.parametrize(("first", "cause"), [("0.pgn#0\tPhoto 0.", "it has 0.pgn"), ("0.png", "row 1")])
def test_an_odd_first_row_is_not_taken_for_a_title(tmp_path, first, cause):
    with pytest.raises(BridgeError, match=cause):
        rows(tmp_path, PICTURES | {"t.token": lines([first, *(f"{n}.png#0\tPhoto" for n in range(1, 6))])}, "t.token")


def test_a_missing_image_is_never_taken_from_another_split(tmp_path):
    files = images("train", count=6) | images("val", count=5)
    files |= {
        "captions_val.csv": table("{n}.png,x"),
        "paths.csv": table("/old/val/{n}.png,x"),
        "plain.csv": table("{n}.png,x"),
    }
    for name in ("captions_val.csv", "paths.csv"):
        assert [row[0] for row in rows(tmp_path, files, name, on_error="skip")] == list(images("val", count=5))
    with pytest.raises(BridgeError, match="could be train/0.png or val/0.png.*Set data.images"):
        rows(tmp_path, files, "plain.csv", on_error="skip")


def test_a_rows_split_says_which_folder_is_meant(tmp_path):
    text = table("{n}.png,x,train", "image,caption,split", range(3)) + lines(f"{n}.png,x,val" for n in range(3))
    assert splits(tmp_path, images("train", "val") | {"t.csv": text}, "t.csv") == {
        name: name[:-6] for name in images("train", "val")
    }


def test_a_set_may_be_spread_over_folders_but_a_namesake_is_no_part_of_it(tmp_path):
    spread = {f"part{n // 3}/images/{n}.png": None for n in SIX}
    files = (
        spread
        | {"t.csv": table("{n}.png,x", numbers=range(7))}
        | images("holiday", count=40, name="6{}.png")
        | {"holiday/6.png": None}
    )
    assert [row[0] for row in rows(tmp_path, files, "t.csv", on_error="skip")] == list(spread)


def test_two_paths_cannot_be_one_file(tmp_path):
    text = table("/old/cats/{n}.png,x") + "/old/dogs/0.png,x\n"
    with pytest.raises(BridgeError, match='"/old/dogs/0.png" is not here'):
        rows(tmp_path, images("cats", count=6) | {"t.csv": text}, "t.csv")


@pytest.mark.parametrize("name", ["eval", "test_set", "Testing"])
@pytest.mark.parametrize("kind", ["sidecars", "metadata", "one table"])
def test_a_held_out_folder_of_captions_does_not_train(tmp_path, kind, name):
    pictures = images("train", name, count=5)
    texts = {
        "sidecars": {f"{image[:-4]}.txt": "x" for image in pictures},
        "metadata": {f"{side}/metadata.csv": table("{n}.png,x", numbers=range(5)) for side in ("train", name)},
        "one table": {"t.csv": lines(["image,caption", *(f"{image},x" for image in pictures)])},
    }
    found = splits(tmp_path, pictures | texts[kind])
    assert {image for image, split in found.items() if split == "test"} == images(name, count=5).keys()


@pytest.mark.parametrize("texts", [{f"test/{n}.txt": "x" for n in SIX}, {"test/metadata.csv": table("{n}.png,x")}])
def test_a_test_folder_alone_is_not_trained_on_unasked(tmp_path, texts):
    with pytest.raises(BridgeError, match="only a test split"):
        rows(tmp_path, images("test", count=6) | texts)
    assert len(rows(tmp_path, {}, "test")) == 6


def test_split_lists_tell_namesakes_apart(tmp_path):
    pictures = images("a", "b")
    files = {"t.csv": lines(["image,caption", *(f"{name},x" for name in pictures)])}
    files |= {
        "train.txt": "a/0.png\na/1.png\nb/2.png\n",
        "val.txt": "b/0.png\nb/1.png\na/2.png\n",
        "trainval.txt": lines(pictures),
    }
    assert {name for name, split in splits(tmp_path, pictures | files, "t.csv").items() if split == "val"} == {
        "b/0.png",
        "b/1.png",
        "a/2.png",
    }


@pytest.mark.parametrize(
    ("text", "settings", "expected"),
    [
        ("A dog.\nA brown dog.\n\n", {}, ["A dog.", "A brown dog."]),
        ("a dog\na brown dog", {}, ["a dog", "a brown dog"]),
        ("A dog.\r\n\r\nIt is dusk.", {}, ["A dog.\n\nIt is dusk."]),
        ("Seen:\n- a dog", {}, ["Seen:\n- a dog"]),
        ("A dog runs across\nthe lawn.", {}, ["A dog runs across\nthe lawn."]),
        ("A dog.\n\nA brown dog.", {"text_files": "lines"}, ["A dog.", "A brown dog."]),
        ("A dog.\nIt is dusk.", {"text_files": "whole"}, ["A dog.\nIt is dusk."]),
    ],
)
def test_a_text_file_is_lines_or_prose(tmp_path, text, settings, expected):
    found = rows(tmp_path, PICTURES | {f"pics/{n}.txt": text for n in SIX}, **settings)
    assert [caption for name, _, caption in found if name == "pics/0.png"] == sorted(expected)


def members(*suffixes, numbers=SIX):
    return [
        (f"{n}.{suffix}", None if suffix.endswith("png") else f"Photo\n{n}.") for n in numbers for suffix in suffixes
    ]


@pytest.mark.parametrize(
    "suffixes", [("png", "txt"), ("png", "en.txt"), ("rgb.png", "txt"), ("png", "seg.png", "caption.txt")]
)
def test_a_tars_members_pair_at_their_first_dot(tmp_path, suffixes):
    expected = [(f"{n}.{suffixes[0]}", "", f"Photo\n{n}.") for n in SIX]
    assert rows(tmp_path, {"s.tar": tar(members(*suffixes))}, "s.tar") == expected


def damaged(content, start, length):
    return content[:start] + b"\xaa" * length + content[start + length :]


WHOLE = tar(members("png", "txt", numbers=range(10)))
SEVENTH = WHOLE.index(b"6.png\0")


@pytest.mark.parametrize(
    "content",
    [
        damaged(WHOLE, SEVENTH + 148, 8),
        WHOLE[:SEVENTH],
        WHOLE[: SEVENTH + 700],
        WHOLE[:SEVENTH] + bytes(512) + WHOLE[SEVENTH + 512 :],
    ],
    ids=["header", "cut between members", "cut inside one", "zeroed"],
)
def test_a_damaged_tar_is_named(tmp_path, content):
    with pytest.raises(BridgeError, match="s.tar is damaged or cut off after 5.txt"):
        rows(tmp_path, {"s.tar": content}, "s.tar")
    assert len(rows(tmp_path, {}, "s.tar", on_error="skip")) == (9 if len(content) == len(WHOLE) else 6)


def test_tars_that_were_joined_are_one_and_their_folders_are_splits(tmp_path):
    parts = [
        tar([(f"{side}/a.{name}", value) for name, value in members("png", "png.txt")]) for side in ("train", "test")
    ]
    found = splits(tmp_path, {"s.tar": b"".join(parts)}, "s.tar")
    assert (len(found), [name[:4] for name in found if found[name] == "test"]) == (12, ["test"] * 6)


def test_a_compressed_tar_is_read_to_its_end(tmp_path):
    content = tar(members("png", "txt"), "w:gz")
    assert len(rows(tmp_path, {"s.tgz": content}, "s.tgz")) == 6
    with pytest.raises(BridgeError, match="damaged"):
        rows(tmp_path, {"s.tgz": damaged(content, len(content) - 8, 4)}, "s.tgz")


GOOD = [{"image": f"{n}.png", "caption": f"Photo {n}."} for n in SIX]
COCO = [{"id": n, "file_name": f"{n}.png"} for n in SIX], [{"image_id": n, "caption": f"Photo {n}."} for n in SIX]
ODD = {
    "no caption key": ("t.jsonl", lines([{"image": "0.png"}, *GOOD]), "line 1 has no caption"),
    "surrogate": ("t.json", [*GOOD, {"image": "0.png", "caption": "a \ud83d"}], r"holds \\ud83d"),
    "surrogate name": ("t.json", [*GOOD, {"image": "\ud83d.png", "caption": "x"}], "is not in"),
    "nul": ("t.json", [*GOOD, {"image": "a\0/b.png", "caption": "x"}], "is not in"),
    "no name": ("t.json", [*GOOD, {"image": "pics/", "caption": "x"}], '"pics/" is not'),
    "two images": ("t.json", [*GOOD, {"image": ["0.png", "1.png"], "caption": "x"}], "record 7 has 2 images"),
    "two in a conversation": ("t.json", [*GOOD, messages(0, "x", images=["0.png", "1.png"])], "has 2 images"),
    "no record": ("t.json", [*GOOD, 7], "expected an object"),
    "no text": ("t.json", [*GOOD, {"image": "0.png", "caption": {"x": 1}}], "expected text"),
    "bad line": ("t.jsonl", lines([*GOOD, "{"]), "line 7 is not valid JSON"),
    "bad split": ("t.jsonl", lines([*GOOD, GOOD[0] | {"split": "spare"}]), 'the split is "spare"'),
    "repeated id": (
        "t.json",
        {
            "images": [*COCO[0], *({"id": 9, "file_name": name} for name in "ab")],
            "annotations": [*COCO[1], {"image_id": 9, "caption": "x"}],
        },
        "the image_id 9 is repeated",
    ),
    "no image id": ("t.json", {"images": COCO[0], "annotations": [*COCO[1], {"caption": "x"}]}, "names no image"),
    "repeated member": ("t.tar", tar(members("png", "txt") + members("png", "txt", numbers=[9, 9])), "more than once"),
    "two in a sample": (
        "t.tar",
        tar(members("png", "txt") + members("a.png", "b.png", "txt", numbers=[9])),
        "2 images",
    ),
    "latin-1 member": (
        "t.tar",
        tar([*members("png", "txt"), ("9.png", None), ("9.txt", b"caf\xe9")]),
        "9.txt cannot be read",
    ),
}


@pytest.mark.parametrize(("name", "content", "cause"), ODD.values(), ids=ODD)
def test_one_odd_row_is_named_or_skipped(tmp_path, name, content, cause):
    with pytest.raises(BridgeError, match=cause):
        rows(tmp_path, PICTURES | {name: content}, name)
    corpus = read("captions", tmp_path, name, on_error="skip").corpus
    corpus.save(tmp_path / "corpus")
    assert (len(corpus.texts), len(corpus.notes["left_out"])) == (6, 1)


def test_a_key_that_comes_twice_is_refused(tmp_path):
    with pytest.raises(BridgeError, match='the key "0.png" twice'):
        rows(tmp_path, PICTURES | {"t.json": '{"0.png": "a", "0.png": "b"}'}, "t.json")


def test_lists_may_stand_in_their_own_folder_and_name_the_images_old_format(tmp_path):
    files = {
        "t.csv": table("{n}.png,x"),
        "splits/train.txt": "0.jpg\n1.jpg\n2.jpg",
        "splits/val.txt": "3.jpg\n4.jpg\n5.jpg",
    }
    assert splits(tmp_path, PICTURES | files, "t.csv") == {f"pics/{n}.png": "train" if n < 3 else "val" for n in SIX}


@pytest.mark.parametrize("names", [("train_captions.csv", "val.csv"), ("train.csv", "dev.csv", "all.csv")])
def test_a_table_for_each_split(tmp_path, names):
    files = {
        name: table("{n}.png,x", numbers=own) for name, own in zip(names, (range(3), range(3, 6), SIX), strict=False)
    }
    assert splits(tmp_path, PICTURES | files) == {f"pics/{n}.png": "train" if n < 3 else "val" for n in SIX}
