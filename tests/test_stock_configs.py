"""PaddleDetection's own configs, and its COCO weights for PicoDet-XS."""

import json
from pathlib import Path

import pytest

from ppdet_yolo import load_config
from tests.helpers import needs_onnx, needs_paddle_3, refused, succeed, write

PICODET = "picodet_xs_320_coco_lcnet"


def stock(real_data, name):
    (path,) = (real_data / "paddledet_configs").glob(f"*/{name}.yml")
    return path


def test_all_of_them_load(real_data):
    paths = [
        p for p in (real_data / "paddledet_configs").glob("*/*.yml") if p.parent.name != "datasets"
    ]
    assert len(paths) == 41 and all(load_config(path)["epoch"] >= 40 for path in paths)


def test_one_trains_on_its_own_data_set_paths(real_data):
    config = stock(real_data, "yolov3_darknet53_270e_coco")
    Path("dataset").mkdir()
    Path("dataset/coco").symlink_to(real_data / "coco_tiny")
    small = "epoch=1", "image_size=64", "TrainDataset.sample_num=16", "pretrain_weights=null"
    assert succeed("train", "-c", config, "-o", *small).startswith("Device: CPU")
    assert "AP50" in succeed("eval", "-c", config, "-o", "EvalDataset.sample_num=4")


@pytest.mark.parametrize(
    ("name", "more", "kind"),
    [
        pytest.param("ppyoloe_plus_crn_s_80e_coco", [], "onnx", marks=needs_onnx),
        pytest.param("ppyolo_tiny_650e_coco", [], "onnx", marks=needs_onnx),
        pytest.param("ppyolo_r50vd_dcn_1x_coco", ["ResNet.depth=18"], "onnx", marks=needs_onnx),
        pytest.param(
            "ppyolov2_r50vd_dcn_365e_coco", ["ResNet.depth=18"], "paddle", marks=needs_paddle_3
        ),
    ],
)
def test_each_kind_trains_and_exports(real_data, shapes, name, more, kind):
    config = "-c", stock(real_data, name)
    small = "epoch=1", "image_size=64", "pretrain_weights=null", "TrainReader.batch_size=12"
    succeed("train", *config, "--data", shapes, "-o", *small, "LearningRate.base_lr=1e-5", *more)
    assert "It was run" in succeed("export", *config, "--format", kind, "--output", "out")


@pytest.mark.parametrize("exported", [False, pytest.param(True, marks=needs_onnx)])
def test_picodet_scores_as_paddledetections_own_export(real_data, exported):
    model = "-c", stock(real_data, PICODET), "--weights", real_data / f"picodet/{PICODET}.pdparams"
    if exported:
        succeed("export", *model, "--output", "model.onnx")
        model = "--weights", "model.onnx"
    succeed("eval", *model, "--data", real_data / "coco_tiny", "--json", "scores.json")
    scores = json.loads(Path("scores.json").read_text())
    assert (scores["AP"], scores["AP50"]) == pytest.approx((0.2719, 0.4088), abs=0.003)


def test_another_architecture_is_told_which_work():
    config = write(Path("rcnn.yml"), "architecture: FasterRCNN\nFasterRCNN: {backbone: ResNet}")
    assert "Those that work are PPYOLOE, PicoDet, YOLOv3" in refused("train", "-c", config)


def test_of_a_key_that_is_set_twice_the_later_holds():
    assert load_config(write(Path("a.yml"), "_BASE_: yolov3_lite\nseed: 1\nseed: 2"))["seed"] == 2
