import re
import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from ppdet_yolo import InputError
from ppdet_yolo.data import images
from ppdet_yolo.data.transforms.pixels import ImageCache
from tests.helpers import refused, succeed, write, write_image
from tests.sets import BOXES, read, yolo

GREY = np.tile(np.arange(0, 240, 5, dtype=np.uint8), (32, 1))


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        ("L", "jpg"),
        ("LA", "png"),
        ("P", "gif"),
        ("RGBA", "png"),
        ("CMYK", "jpg"),
        ("RGB", "webp"),
        ("I;16", "png"),
        ("I;16", "tif"),
    ],
)
def test_every_mode_gives_the_same_rgb(tmp_path, mode, suffix):
    image = (
        Image.fromarray(GREY.astype(np.uint16) * 257)
        if mode == "I;16"
        else Image.fromarray(GREY).convert(mode)
    )
    image.save(path := tmp_path / f"图 片.{suffix}", quality=98) if suffix != "tif" else image.save(
        path := tmp_path / "a.tif"
    )
    pixels = images.read_image(path)
    assert (pixels.dtype, images.decode(path)[1][:2]) == (np.uint8, (48, 32))
    assert np.abs(pixels.astype(int) - GREY[..., None]).max() <= 3


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "tif"])
def test_orientation_agrees_with_opencv(tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.open(write_image(tmp_path / "a.png")).save(path := tmp_path / f"b.{suffix}", exif=exif)
    expected = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR)[..., ::-1]
    assert np.abs(images.read_image(path).astype(int) - expected).max() <= 2
    assert images.decode(path)[1][:2] == expected.shape[1::-1]


def test_too_many_pixels_are_refused_from_the_header(tmp_path):
    content = bytearray(write_image(tmp_path / "a.png").read_bytes())
    content[16:24] = struct.pack(">II", 13_000, 13_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    with pytest.raises(InputError, match=r"huge.png: is past the limit"):
        images.read_image(write(tmp_path / "huge.png", bytes(content)))


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_a_large_photo_is_reduced(tmp_path, suffix):
    path = write_image(tmp_path / f"a.{suffix}", 1001, 700)
    pixels, header = images.decode(path, reduce_to=160)
    assert (pixels.shape, header[:2]) == ((175, 251, 3), (1001, 700))
    whole = cv2.resize(images.read_image(path), (251, 175), interpolation=cv2.INTER_AREA)
    assert np.abs(pixels.astype(int) - whole).mean() < 15


def test_the_cache_keeps_to_its_bound(tmp_path):
    cache = ImageCache(2.5 * 96 * 64 * 3)
    paths = [str(write_image(tmp_path / f"{i}.png", seed=i)) for i in range(4)]
    for path in paths * 2:
        assert np.array_equal(cache.decode(path, None)[0], images.read_image(path))
    assert len(cache.items) == 2


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_may_lack_its_end_marker_and_nothing_more(progressive):
    Image.open(write_image(Path("a.png"), 320, 240)).save("a.jpg", progressive=progressive)
    whole = Path("a.jpg").read_bytes()
    for lost in 1, 2:
        assert np.array_equal(
            images.read_image(write(Path("b.jpg"), whole[:-lost])), images.read_image("a.jpg")
        )
    for lost in 20, 200, 2000:
        with pytest.raises(InputError, match=r"b.jpg.*cut short"):
            images.read_image(write(Path("b.jpg"), whole[:-lost]))


@pytest.mark.parametrize(
    "sector", [bytes(512), b"\xff" * 512, np.random.default_rng(0).bytes(512)], ids=range(3)
)
def test_check_data_finds_an_overwritten_sector(sector):
    path = write_image((root := yolo()) / "images/train/b.jpg", 640, 480)
    content = path.read_bytes()
    write(path, content[:8192] + sector + content[8704:])
    assert re.search(r"unreadable, left out \(1\):\n.*b.jpg", succeed("check-data", root))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("a.heif", "is HEIF.*Convert"),
        ("a.jp2", "is JPEG 2000.*Convert"),
        ("a.jpg", "is HEIF"),
        ("a.tif", "6 bands.*RGB"),
    ],
)
def test_images_that_cannot_be_read_say_what_they_are(name, message):
    write(Path("set/a.txt"), "0 .5 .5 .1 .1")
    write(Path("set", name), b"\0\0\0\x18ftypheic" + bytes(99))
    if name == "a.tif":
        tifffile.imwrite(
            "set/a.tif", np.zeros((9, 9, 6), "u1"), photometric="minisblack", planarconfig="contig"
        )
    output = refused("check-data", "set")
    assert re.search(f"{name}: .*{message}", output) and "--image_dir" not in output


def test_a_raw_file_beside_its_jpeg_is_passed_over():
    write((root := yolo()) / "images/train/a.dng", "raw")
    assert read(root) == (BOXES, "")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("a.tif", "more than one page"),
        ("a.gif", "more than one page"),
        ("a.png", "mostly transparent"),
    ],
)
def test_pages_and_transparent_objects_are_named_in_training_and_prediction(trained, name, message):
    old = (root := yolo()) / "images/train/a.jpg"
    image, path = Image.open(old).copy(), old.with_name(name)
    old.unlink()
    if name == "a.png":
        image.putalpha(30)
        image.save(path)
    else:
        image.save(path, save_all=True, append_images=[image.rotate(180)])
    boxes, notes = read(root)
    assert boxes == BOXES and re.search(f"{message}.*{name}", notes)
    assert re.search(
        f"{message}.*{name}",
        succeed("infer", "--weights", trained / "model_final", "--infer_img", path),
    )
