import io
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from bridgelib.core.images import UnreadableImage, images_under, load_image
from tests.tiny import picture


def saved(image, kind="PNG", **options):
    image.save(content := io.BytesIO(), kind, **options)
    return content.getvalue()


@pytest.mark.parametrize(
    ("content", "shown"),
    [
        (saved(Image.new("RGBA", (4, 4), (255, 0, 0, 0))), (255, 255, 255)),
        (saved(Image.new("LA", (4, 4), (0, 128))), (127, 127, 127)),
        (saved(Image.new("P", (4, 4), 0), transparency=0), (255, 255, 255)),
        (saved(Image.new("L", (4, 4), 90)), (90, 90, 90)),
        (saved(Image.new("I;16", (4, 4), 257 * 60)), (60, 60, 60)),
        (saved(Image.new("I;16", (4, 4), 300), transparency=300), (255, 255, 255)),
        (saved(Image.new("F", (4, 4), 0.2), "TIFF"), (51, 51, 51)),
        (saved(Image.new("CMYK", (4, 4), (0, 255, 255, 0)), "TIFF"), (255, 0, 0)),
        (
            saved(Image.new("RGB", (4, 4), "blue"), "GIF", save_all=True, append_images=[Image.new("RGB", (4, 4))]),
            (0, 0, 255),
        ),
    ],
    ids=["alpha", "grey alpha", "palette", "grey", "16 bits", "16 bits, transparent", "float", "cmyk", "first frame"],
)
def test_gives_what_a_viewer_shows(content, shown):
    assert load_image(content).getpixel((0, 0)) == shown
    assert load_image(Image.open(io.BytesIO(content))).getpixel((0, 0)) == shown


def test_every_exif_orientation_is_upright(real_data):
    upright, *others = (
        np.asarray(load_image(Image.open(real_data / f"image-tests/exif/Landscape_{number}.jpg")), float)
        for number in (1, 0, *range(2, 9))
    )
    assert all(np.abs(other - upright).mean() < 5 for other in others)


def test_every_sample_image_loads(real_data):
    paths = images_under(real_data / "image-tests")
    assert len(paths) > 100
    assert {load_image(path).mode for path in paths} == {"RGB"}


def test_pngsuite_has_transparent_corners_on_white(real_data):
    paths = [
        path for path in (real_data / "image-tests/pngsuite").glob("t[bp]*.png") if not path.name.startswith("tp0")
    ]
    assert paths
    assert {load_image(path).getpixel((0, 0)) for path in paths} == {(255, 255, 255)}


@pytest.mark.parametrize(
    ("content", "reason"),
    [(None, "is missing"), (b"", "is empty"), (saved(picture(0, size=(200, 200)), "JPEG")[:-900], "truncated")],
    ids=["missing", "empty", "cut off"],
)
def test_a_bad_file_is_named(tmp_path, content, reason):
    if content is not None:
        (tmp_path / "bad.jpg").write_bytes(content)
    with pytest.raises(UnreadableImage, match=f"bad.jpg.*{reason}"):
        load_image(tmp_path / "bad.jpg", least_side=1)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce the cap")
def test_a_huge_picture_is_refused_within_a_memory_cap(tmp_path):
    (tmp_path / "huge.ppm").write_bytes(b"P6 30000 30000 255 ")
    script = (
        "import resource, sys; from bridgelib.core.images import load_image; "
        "resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30)); load_image(sys.argv[1])"
    )
    result = subprocess.run([sys.executable, "-c", script, tmp_path / "huge.ppm"], capture_output=True, text=True)
    assert "is too large" in result.stderr.splitlines()[-1]
