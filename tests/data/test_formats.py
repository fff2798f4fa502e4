import csv
import io
import json
import shutil
import tarfile
import unicodedata
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bridgelib.core.errors import BridgeError
from bridgelib.data.settings import Columns
from tests.tiny import picture

ROWS = [
    ("a.png", "NA"),
    ("007.png", "007"),
    ("dog 3.png", 'A dog, "Rex"; it runs | fast'),
    ("قطة.png", "قطة سوداء"),
    ("café.png", '"Open" says the sign'),
]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "images").mkdir()
    for number, (name, _) in enumerate(ROWS):
        picture(number).save(tmp_path / "images" / name)
    return tmp_path


def pairs(corpus):
    files = {image.hash: image.file for image in corpus.images}
    return sorted((files[row.hash], row.text) for row in corpus.texts)


def table(rows=ROWS, header=("image", "caption"), **dialect):
    csv.writer(text := io.StringIO(), **{"lineterminator": "\n"} | dialect).writerows(
        [header, *rows] if header else rows
    )
    return text.getvalue()


def conversation(name, *texts):
    return {
        "image": name,
        "conversations": [{"from": ("human", "gpt")[n % 2], "value": t} for n, t in enumerate(texts)],
    }


TEXT_FILES = {
    "plain.csv": table(),
    "excel.csv": "\ufeff" + table(delimiter=";", lineterminator="\r\n"),
    "tabs.tsv": table(delimiter="\t"),
    "quoted.csv": table(quoting=csv.QUOTE_ALL),
    "title.csv": "My image captions,\nsep=,\n\n" + table(header=(" File Name ", "TEXT")) + ",\n\n",
    "headerless.csv": table(header=None),
    "reordered.csv": table([(1, text, name, "") for name, text in ROWS], ("id", "caption", "image", "")),
    "unquoted.tsv": "image\tcaption\n" + "".join(f"{name}\t{text}\n" for name, text in ROWS),
    "unquoted.csv": table(ROWS[3:]) + "".join(f"{name},{text}\n" for name, text in ROWS[:3]),
    "backslashes.csv": table([(f".\\images\\{name}", text) for name, text in ROWS]),
    "drive.csv": table([(f"C:\\Users\\me\\images\\{name}", text) for name, text in ROWS]),
    "case.csv": table([(unicodedata.normalize("NFD", name.upper()), text) for name, text in ROWS]),
    "flickr30k.csv": "image_name| comment_number| comment\n" + "".join(f"{name}| 0| {text}\n" for name, text in ROWS),
    "flickr8k.token.txt": "".join(f"{name}#0\t{text}\n" for name, text in ROWS),
    "resaved.token.txt": "Flickr8k captions\n" + table([(f"{n}#1", t) for n, t in ROWS], None, delimiter="\t"),
    "nbsp.csv": table([(name.replace(" ", "\xa0"), text) for name, text in ROWS]),
    "lines.jsonl": "\n\n".join(json.dumps({"file_name": name, "text": [text]}) for name, text in ROWS),
    "list.json": json.dumps([{"image": name, "caption": text} for name, text in ROWS]),
    "llava.json": json.dumps([conversation(name, "<image>\n", text) for name, text in ROWS]),
    "karpathy.json": json.dumps(
        {
            "images": [
                {"filepath": "images", "filename": n, "split": "restval", "sentences": [{"raw": t}]} for n, t in ROWS
            ]
        }
    ),
    "coco.json": json.dumps(
        {
            "images": [{"id": number, "file_name": name} for number, (name, _) in enumerate(ROWS)],
            "annotations": [{"image_id": number, "caption": text} for number, (_, text) in enumerate(ROWS)][::-1],
        }
    ),
}


@pytest.mark.parametrize("name", TEXT_FILES)
def test_every_text_format_gives_the_same_table(captions, folder, name):
    (folder / name).write_bytes(TEXT_FILES[name].encode())
    assert pairs(captions(folder / name)) == sorted(ROWS)


def test_images_with_text_files_beside_them_and_clutter(captions, folder):
    for name, text in ROWS:
        (folder / "images" / name).with_suffix(".txt").write_text(f"{text}\n\n")
    for clutter in (".DS_Store", "Thumbs.db", "._a.png", "._a.txt"):
        (folder / "images" / clutter).write_bytes(b"\0\xff")
    assert pairs(captions(folder / "images")) == sorted(ROWS)


def test_parquet_and_tars_with_images_inside(captions, folder):
    (folder / "plain.csv").write_text(table())
    images = {name: (folder / "images" / name).read_bytes() for name, _ in ROWS}
    pq.write_table(
        pa.Table.from_pylist([{"image": {"bytes": images[n], "path": None}, "text": t} for n, t in ROWS]),
        folder / "hub.parquet",
    )
    (folder / "shards").mkdir()
    for shard, rows in enumerate((ROWS[:2], ROWS[2:])):
        with tarfile.open(folder / "shards" / f"{shard}.tar", "w") as archive:
            for key, (name, text) in enumerate(rows):
                for suffix, content in (("png", images[name]), ("txt", text.encode())):
                    (member := tarfile.TarInfo(f"./{key}.{suffix}")).size = len(content)
                    archive.addfile(member, io.BytesIO(content))
    assert (
        captions(folder / "hub.parquet").texts
        == captions(folder / "shards").texts
        == captions(folder / "plain.csv").texts
    )


def test_a_caption_may_hold_line_breaks_and_a_row_several_captions(captions, folder):
    (folder / "c.csv").write_text(
        table([(name, "one\ntwo", text) for name, text in ROWS], ("image", "caption_1", "caption_2"))
    )
    assert pairs(captions(folder / "c.csv")) == sorted(ROWS + [(name, "one\ntwo") for name, _ in ROWS])


def test_questions_come_with_their_answers(captions, folder):
    (folder / "qa.csv").write_text(
        table([(n, q, a) for n, _ in ROWS for q, a in ("Aa", "Bb")], ("image", "question", "answer"))
    )
    (folder / "qa.json").write_text(json.dumps([conversation(name, "A\n<image>", "a", "B", "b") for name, _ in ROWS]))
    assert captions(folder / "qa.csv").texts == [row._replace(history=()) for row in captions(folder / "qa.json").texts]
    assert [row[1:3] for row in captions(folder / "qa.csv").texts[:2]] == [("A", "a"), ("B", "b")]


def test_other_column_names_can_be_set(captions, folder):
    (folder / "c.csv").write_text(table(header=("Bild", "Satz")))
    assert pairs(captions(folder / "c.csv", columns=Columns(image="bild", caption="Satz"))) == sorted(ROWS)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c.csv", b"", "is empty"),
        ("c.csv", table(header=("image", "Satz")).encode(), "no column for the caption.*data.columns.caption"),
        ("c.csv", table(header=("image", "text", "description")).encode(), "could be in text or description"),
        ("c.csv", table(header=("image", "caption", "caption")).encode(), "two columns"),
        ("c.csv", table().encode("utf-16"), "not UTF-8"),
        ("c.csv", b'image,caption\na.png,"open\n007.png,closed"\n', "row 2: a quote opens"),
        ("c.csv", b"image,caption,split\na.png,one, two,train\n", "row 2 has 4 cells"),
        ("c.csv", b"image,caption\na.png,one,checked\n", "row 2 has 3 cells"),
        ("c.csv", b"image,caption,split\na.png,one,holdout\n", 'row 2: the split is "holdout"'),
        ("c.csv", b"image,caption\na.png," + b"x" * 10_001, "the limit is 10,000"),
        ("c.csv", b"image,caption\na.png," + b"x" * 10**7, "row 2"),
        ("c.jsonl", b'{"image": "a.png", "text": "x"}\n{"image"', "line 2 is not valid JSON"),
        ("c.json", b'{"images": [{"size": 1}], "annotations": [{"bbox": 1}]}', "COCO captions, but a field is missing"),
        ("c.parquet", b"no", "cannot be read as Parquet"),
        ("c.tar", b"no", "cannot be read"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_an_unclear_file_gets_its_cause(captions, folder, name, content, message):
    (folder / name).write_bytes(content)
    with pytest.raises(BridgeError, match=message):
        captions(folder / name)


def test_two_folders_that_could_hold_the_images_are_not_guessed(captions, folder):
    shutil.copytree((folder / "images").rename(folder / "large"), folder / "small")
    for number, (name, _) in enumerate(ROWS):
        picture(number, size=(48, 32)).save(folder / "large" / name)
    (folder / "c.csv").write_text(table())
    with pytest.raises(BridgeError, match="Set data.images"):
        captions(folder / "c.csv")
    assert pairs(captions(folder / "c.csv", images=str(folder / "small"))) == sorted(ROWS)


def test_split_lists_are_honoured_and_unlisted_images_left_out(captions, folder):
    (folder / "c.csv").write_text(table())
    (folder / "Flickr_8k.trainImages.txt").write_text("a.png\n007.png\n")
    (folder / "Flickr_8k.devImages.txt").write_text("dog 3.png\r\nقطة.png")
    corpus = captions(folder / "c.csv")
    assert {image.file for image in corpus.images if image.split == "val"} == {"dog 3.png", "قطة.png"}
    assert corpus.notes["left_out"] == ['"café.png" is on no split list.']


@pytest.mark.parametrize(
    ("source", "images"),
    [
        ("formats/coco", 20),
        ("formats/coco/annotations/captions_val2017.json", 20),
        ("formats/hf-imagefolder", 20),
        ("formats/karpathy", 20),
        ("formats/flickr30k/results.csv", 20),
        ("formats/llava/flickr8k_as_llava.json", 20),
    ],
)
def test_public_layouts(captions, real_data, source, images):
    corpus = captions(real_data / source)
    assert (len(corpus.images), corpus.notes["left_out"]) == (images, [])


def test_flickr8k_in_its_three_files(captions, real_data):
    plain, original, arabic = (
        captions(real_data / "flickr8k" / name, limit=30)
        for name in ("captions.txt", "Flickr8k.token.txt", "captions_ar.txt")
    )
    assert plain == original
    assert arabic.images == plain.images
    assert Counter(image.split for image in plain.images) == {"train": 30, "val": 30}
    assert len(arabic.texts) == 180
