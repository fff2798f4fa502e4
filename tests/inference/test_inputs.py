import base64
import io

import numpy as np
import pytest
import torch

from bridgelib import BridgeError, Captioner, Classifier
from bridgelib.core.images import load_image
from bridgelib.inference.inputs import each_image, from_base64
from tests.tiny import picture

PIXELS = np.asarray(picture(0, "blue"))


def saved():
    picture(0, "blue").save(buffer := io.BytesIO(), "PNG")
    return buffer


FORMS = {
    "bytes": lambda: saved().getvalue(),
    "bytearray": lambda: bytearray(saved().getvalue()),
    "memoryview": lambda: saved().getbuffer(),
    "a buffer that was just written": saved,
    "uint8": lambda: PIXELS,
    "int64": lambda: PIXELS.astype(np.int64),
    "uint16": lambda: PIXELS.astype(np.uint16) * 257,
    "floats to 1": lambda: PIXELS / 255,
    "floats to 255": lambda: PIXELS.astype(np.float32),
    "channels first": lambda: PIXELS.transpose(2, 0, 1),
    "opaque": lambda: np.dstack([PIXELS, np.full(PIXELS.shape[:2], 255, np.uint8)]),
    "a batch of one": lambda: PIXELS[None],
    "torch": lambda: torch.tensor(PIXELS),
    "torch with gradients": lambda: (torch.tensor(PIXELS).permute(2, 0, 1) / 255).requires_grad_(),
    "torch bf16": lambda: torch.tensor(PIXELS).bfloat16(),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_is_the_same_picture(form):
    (image,) = each_image(form())
    np.testing.assert_array_equal(load_image(image), PIXELS)


def test_both_models_take_every_form(bundles):
    captioner, classifier = Captioner.load(bundles / "captioner"), Classifier.load(bundles / "classifier")
    images = [form() for name, form in FORMS.items() if "batch" not in name]
    assert ["blue" in caption for caption in captioner.caption(images)] == [True] * len(images)
    assert [own.label for own in classifier.classify(images)] == ["blue"] * len(images)
    assert {captioner.ask(image, "") for image in (PIXELS, saved(), saved().getbuffer())} == {
        *captioner.caption(PIXELS)
    }
    assert classifier.add("navy", np.stack([PIXELS, PIXELS // 2])).bundle.head.counts[-1] == 2


def test_a_file_may_be_closed_and_a_frame_refilled_once_it_is_taken(tmp_path):
    picture(0).save(tmp_path / "a.png")

    def images():
        with open(tmp_path / "a.png", "rb") as file:
            yield file
        yield (frame := np.full((8, 8), 7, np.uint8))
        frame[:] = 0

    first, second = list(each_image(images()))
    assert (load_image(first).size, load_image(second).getpixel((0, 0))) == ((24, 16), (7, 7, 7))
    assert list(each_image(np.array([str(tmp_path / "a.png")]))) == [str(tmp_path / "a.png")]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (None, "NoneType; expected a path, a file's bytes, a file opened in binary mode, a PIL image, or a NumPy"),
        ([3], "int; expected a path"),
        ({"a.png": 1}, "dict; expected a path"),
        (io.StringIO("a"), "open as text"),
        (np.zeros((5, 6, 7)), r"shape \[5, 6, 7\]"),
        (np.zeros((0, 6, 3)), r"shape \[0, 6, 3\]"),
        (PIXELS / 127.5 - 1, "before any normalisation"),
        (np.full((8, 8), np.nan), "from nan"),
    ],
)
def test_anything_else_is_refused(given, message):
    with pytest.raises(BridgeError, match=message):
        list(each_image(given))


def test_base64_may_be_wrapped_or_in_a_data_url():
    file = saved().getvalue()
    assert (
        from_base64(base64.encodebytes(file))
        == from_base64(f"data:image/png;base64,{base64.b64encode(file).decode()}")
        == file
    )
    assert [from_base64(text) for text in (file, "", "a.png", "data:image/png,abcd", "é")] == [None] * 5
