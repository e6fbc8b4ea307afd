"""Images of more than 8 bits, in files, arrays, training and exports."""

import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from ppdet_yolo import Detector, build_reader, load_config
from ppdet_yolo.data import depth, images
from tests.helpers import assert_close, needs_onnx, succeed

RAMP = np.tile(np.arange(256), (16, 1))
COLOUR = np.dstack([RAMP, RAMP[:, ::-1], RAMP // 2])


@pytest.mark.parametrize("picture", [RAMP, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize(
    ("suffix", "dtype", "gain", "offset"),
    [
        ("png", "u2", 1, 7400),
        ("png", "u2", 4, 0),
        ("png", "u2", 16, 0),
        ("png", "u2", 257, 0),
        ("pnm", "u2", 1, 7400),
        ("tif", "u2", 1, 7400),
        ("tif", "i2", 3, -300),
        ("tif", "i4", 1000, -99_000),
        ("tif", "u4", 2**24, 0),
        ("tif", "f4", 1 / 255, 0),
        ("tif", "f8", 0.01, 21.5),
    ],
)
def test_a_deep_file_equals_its_8_bit_form(picture, suffix, dtype, gain, offset):
    stored = (picture * gain + offset).astype(dtype)
    if (dtype, stored.ndim) == ("u4", 3) and cv2.__version__.startswith("4."):
        pytest.skip("older OpenCV refuses 32-bit unsigned colour")
    if suffix == "tif":
        tifffile.imwrite("a.tif", stored, photometric="rgb" if stored.ndim == 3 else None)
    else:
        cv2.imwrite(f"a.{suffix}", stored[..., ::-1] if stored.ndim == 3 else stored)
    for pixels in images.read_image(f"a.{suffix}"), images.as_rgb(stored):
        assert np.abs(pixels - np.atleast_3d(picture)).max() <= 1


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("picture", [RAMP, COLOUR], ids=["grey", "colour"])
def test_deep_tiffs_are_turned_upright(picture, orientation):
    picture = picture.copy()
    picture[:8] = picture[:8] // 2
    for name, stored in ("a.tif", picture.astype("u1")), ("b.tif", picture.astype("u2") * 257):
        tifffile.imwrite(name, stored, extratags=[(274, "H", 1, orientation)])
    assert np.array_equal(images.read_image("a.tif"), images.read_image("b.tif"))


@pytest.mark.parametrize(
    ("where", "value"),
    [
        (np.s_[3, 9], 30000),
        (np.s_[:4], 0),
        (np.s_[:4], 65535),
        (np.s_[:4], -9999),
        (np.s_[:4], np.nan),
    ],
)
def test_dead_pixels_and_missing_readings_do_not_decide_the_range(where, value):
    stored = RAMP[..., None] + 7400.0
    stored[where] = value
    assert depth.used_range(stored) == (7400, 7655)


def test_a_set_shares_one_range_unless_its_images_drift():
    assert depth.shared_range([(7440, 7500), (7450, 7640)]) == (7440, 7640)
    assert depth.shared_range([(10, 4000), (300, 3000)]) == (0, 4095)
    assert depth.shared_range([(7000, 7100), (9000, 9100)]) == "image"


def test_values_wholly_outside_the_models_range_do_not_come_out_black():
    assert images.as_rgb(RAMP.astype("u2") * 16, (7400, 7655)).max() == 255


@pytest.fixture(scope="module")
def thermal(tmp_path_factory, shapes):
    """The shapes in grey, with 8 bits and with 16."""
    folder = tmp_path_factory.mktemp("thermal")
    for name, dtype, offset in ("plain", "u1", 0), ("deep", "u2", 7400):
        for path in shutil.copytree(shapes, folder / name).glob("*/*.jpg"):
            grey = np.array(Image.open(path).convert("L"), dtype)
            if path.stem == "train_000":
                grey[:4, :4], grey[-4:, -4:] = 0, 255
            Image.fromarray(grey + offset).save(path.with_suffix(".png"))
            path.unlink()
    return folder


def test_training_sees_a_deep_set_as_its_8_bit_form(tiny, thermal):
    for reader in "TrainReader", "EvalReader":
        plain, deep = (
            next(iter(build_reader(load_config(tiny, [f"data={thermal / name}"]), reader)))
            for name in ("plain", "deep")
        )
        assert np.array_equal(plain["image"], deep["image"])


@pytest.mark.parametrize(
    "model", ["output/tiny/model_final", pytest.param("m.onnx", marks=needs_onnx)]
)
def test_prediction_uses_the_range_of_training(tiny, thermal, model):
    assert "7400 to 7655" in succeed(
        "train", "-c", tiny, "--data", thermal / "deep", "-o", "epoch=1"
    )
    if model == "m.onnx":
        succeed("export", "-c", tiny, "--output", model)
    detector, path = Detector.load(model), Path(thermal, "deep/val/val_000.png")
    expected, array = (
        detector.predict(thermal / "plain/val/val_000.png", 0),
        np.array(Image.open(path)),
    )
    for source in (
        path,
        array,
        Image.open(path),
        *(Image.fromarray(array.astype(kind)) for kind in ("i4", "f4")),
    ):
        found = detector.predict(source, 0)
        assert_close(found.scores, expected.scores, 1e-6)
        assert np.array_equal(found.draw(), expected.draw())
