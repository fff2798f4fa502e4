import io
import re
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageCms

from bridgelib.core import images
from bridgelib.core.images import UnreadableImage, load_image
from bridgelib.inference.inputs import images_under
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


def exif(*entries):
    """Each entry is a tag, a type, a count and four bytes."""
    table = b"".join(struct.pack("<HHI4s", *entry) for entry in entries)
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(entries)) + table + bytes(4)


@pytest.mark.parametrize("odd", [(0x011A, 2, 3, b"72"), (0x8769, 2, 2, b"x"), (0x0128, 5, 9, b"\xff\xff")])
def test_a_mistyped_exif_tag_leaves_the_picture_upright(odd):
    content = saved(picture(0, size=(24, 16)), "JPEG", exif=exif((0x0112, 3, 1, b"\6"), odd))
    assert load_image(content).size == load_image(load_image(content)).size == (16, 24)


def swapped_profile():
    """sRGB's, with red's and green's primaries exchanged, under another name."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    profile = profile.replace(b"rXYZ", b"?XYZ").replace(b"gXYZ", b"rXYZ").replace(b"?XYZ", b"gXYZ")
    return profile.replace("sRGB".encode("utf-16-be"), "Mine".encode("utf-16-be"))


@pytest.mark.parametrize(("mode", "shown"), [("RGB", (0, 255, 0)), ("P", (0, 255, 0)), ("RGBA", (127, 255, 127))])
def test_an_rgb_profile_is_applied_once_and_a_broken_one_is_not(mode, shown):
    image = Image.new("RGBA", (4, 4), (255, 0, 0, 128))
    image = image if mode == "RGBA" else image.convert("RGB").convert(mode)
    content = saved(image, icc_profile=swapped_profile())
    assert load_image(load_image(content)).getpixel((0, 0)) == pytest.approx(shown, abs=1)
    assert load_image(saved(image, icc_profile=b"broken")).getpixel((0, 0))[0] == 255


def test_a_heic_is_read_upright():
    """The file has red beside blue, 64 by 32 pixels, and says to turn that a quarter clockwise."""
    image = load_image(Path(__file__).with_name("turned.heic"))
    assert image.size == (32, 64)
    assert image.getpixel((16, 8)) + image.getpixel((16, 56)) == pytest.approx((255, 0, 0, 0, 0, 255), abs=8)


@pytest.mark.parametrize("mode", ["RGBA", "P", "I;16"])
def test_a_large_picture_in_strips_is_the_whole_one_reduced(monkeypatch, mode):
    image = picture(0, size=(203, 151))
    content = saved(
        Image.fromarray(np.asarray(image)[..., 0].astype(np.uint16) * 257) if mode == "I;16" else image.convert(mode)
    )
    whole = load_image(content)
    monkeypatch.setattr(images, "_LARGE_PIXELS", 100)
    monkeypatch.setattr(images, "_STRIP_PIXELS", 2000)
    assert load_image(content).tobytes() == whole.tobytes()
    assert load_image(content, least_side=50).tobytes() == whole.reduce(3).tobytes()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems count memory differently")
def test_eight_huge_pictures_at_once_take_under_2_gb(tmp_path):
    Image.new("RGBA", (13_000, 13_000), (9, 99, 199, 128)).save(tmp_path / "huge.png", compress_level=1)
    script = (
        "import sys, concurrent.futures as f; from bridgelib.core.images import load_image; "
        "list(f.ThreadPoolExecutor(8).map(load_image, sys.argv[1:] * 8, [672] * 8)); "
        "print(open('/proc/self/status').read())"
    )
    status = subprocess.check_output([sys.executable, "-c", script, tmp_path / "huge.png"], text=True)
    assert 0.6e6 < int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) < 2e6


def test_a_picture_that_its_codec_could_not_hold_in_the_budget_is_named(tmp_path, monkeypatch):
    (tmp_path / "wide.webp").write_bytes(saved(picture(0, size=(200, 200)), "WEBP"))
    for name in ("_LARGE_PIXELS", "_MEMORY_BYTES"):
        monkeypatch.setattr(images, name, 100)
    with pytest.raises(UnreadableImage, match="wide.webp is too large.* as WEBP"):
        load_image(tmp_path / "wide.webp")
