"""Public data sets, as they were published."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from ppdet_yolo import load_config
from ppdet_yolo.data.splits import training_data
from tests.helpers import succeed
from tests.sets import read


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("bccd", (205, 87, 3)),
        ("chess", (606, 58, 13)),
        ("coco_tiny", (80, 80, 80)),
        ("voc100", (85, 15, 20)),
    ],
)
def test_sets_load_unedited(real_data, name, expected):
    data = training_data(load_config("yolov3_lite", [f"data={real_data / name}"]))
    assert (len(data.train), len(data.val), len(data.train.class_names)) == expected


@pytest.mark.parametrize("export", ["coco", "voc", "yolo"])
def test_cvat_exports_hold_the_same_boxes(real_data, export):
    expected, found = (
        read(real_data / "voc100")[0],
        read(real_data / "voc100_cvat" / export, real_data / "voc100/JPEGImages")[0],
    )
    assert sum(map(len, found.values())) == sum(map(len, expected.values())) == 273
    for stem, rows in expected.items():
        for name, *box in rows:
            assert any(n == name and np.allclose(box, b, atol=0.05) for n, *b in found[stem])


@pytest.mark.parametrize("backend", ["hotcoco", "pycocotools"])
def test_cocos_published_figures(real_data, backend):
    folder = real_data / "coco_eval"
    files = (
        "--results",
        folder / "instances_val2014_fakebbox100_results.json",
        "--data",
        folder / "instances_val2014_100.json",
    )
    succeed("eval", *files, "--json", "scores.json", "-o", f"coco_backend={backend}")
    scores = list(json.loads(Path("scores.json").read_text()).values())[:12]
    published = re.findall(
        r"= (0\.\d{3})", (folder / "val2014_fake_eval_res.txt").read_text().partition("bbox")[2]
    )[:12]
    assert scores == pytest.approx(list(map(float, published)), abs=5e-4)
    assert scores[:2] == pytest.approx([0.504581, 0.696973], abs=1e-6)


def test_yolo_fastest_scores_as_in_opencv(real_data):
    weights = real_data / "darknet/yolo-fastest-1.1.weights"
    plain_nms = "-o", "BBoxPostProcess.nms.diou_power=null"
    assert "motorbike = motorcycle" in succeed(
        "eval",
        "--weights",
        weights,
        "--data",
        real_data / "coco_tiny",
        "--json",
        "s.json",
        *plain_nms,
    )
    scores = json.loads(Path("s.json").read_text())
    assert (scores["AP"], scores["AP50"]) == pytest.approx((0.159, 0.311), abs=0.005)
