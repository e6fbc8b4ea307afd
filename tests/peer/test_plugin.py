"""Our components inside real, unmodified PaddleDetection."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from ppdet_yolo import Detector
from tests.helpers import ROOT, succeed, write

ppdet = pytest.importorskip("ppdet")

SMALL = """
plugin: !!python/name:ppdet_yolo.plugin.install
_BASE_: [{name}.yml]
pretrain_weights: null
epoch: 1
num_classes: 3
log_iter: 1
TrainDataset: !COCODataSet {{dataset_dir: {data}, anno_path: train.json, sample_num: 8,
  data_fields: [image, gt_bbox, gt_class]}}
EvalDataset: !COCODataSet {{dataset_dir: {data}, anno_path: val.json, sample_num: 3}}
TestDataset: !ImageFolder {{dataset_dir: {data}, anno_path: val.json}}
TrainReader: {{batch_size: 4}}
"""


def drive(*arguments):
    line = [sys.executable, Path(__file__).with_name("drive_trainer.py"), *arguments]
    done = subprocess.run(line, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def assert_same_detections(found, output):
    theirs = np.array(json.loads(output.splitlines()[-1]))
    ours = np.column_stack([found.labels, found.scores, found.boxes])
    nearest = np.abs((theirs[:, None] - ours) * [1, 1000, 1, 1, 1, 1]).max(2).min(1)
    assert len(theirs) >= 5 and (nearest < 0.5).mean() >= 0.9


def plain_decoding(recipe):
    """The overrides that make a recipe's boxes those of its example."""
    head, overlap = ("PicoHeadV2", 0.6) if "pico" in recipe else ("PPYOLOEHead", 0.7)
    nms = f"MultiClassNMS={{nms_threshold: {overlap}, vote_threshold: null}}"
    return f"{head}.clip_bbox=false", nms


@pytest.mark.parametrize(
    ("name", "ours"),
    [
        ("yolov3_darknet53", "yolov3_darknet_coco"),
        ("yolov1_r18", "yolov1_r18"),
        ("picodet_xs", "picodet_xs"),
        ("ppyoloe_s", "ppyoloe_s"),
    ],
)
def test_its_trainer_trains_and_checkpoints_move_both_ways(name, ours, shapes):
    config = write(Path("small.yml"), SMALL.format(name=name, data=shapes))
    # Small inputs keep the test short.
    for source in (ROOT / "configs/paddledetection").iterdir():
        text = source.read_text().replace(
            "[320, 352, 384, 416, 448, 480, 512, 544, 576, 608]", "[96]"
        )
        write(
            Path(source.name),
            re.sub(r"(?<=score_threshold: )[\d.]+", "0.005", text.replace("416", "96")),
        )
    output = drive(config, "train")
    assert "loss_" in output and "Best test bbox ap" in output

    image = shapes / "val/val_000.jpg"
    options = [
        f"data={shapes}",
        "image_size=96",
        "pretrain_weights=null",
        "EvalReader.sample_transforms.0.Decode.reduce_to=null",
        "EvalReader.sample_transforms.Resize.interp=2",
    ]
    options += ["YOLOv1Head.channels=512"] * (ours == "yolov1_r18")
    if ours in ("picodet_xs", "ppyoloe_s"):
        options += plain_decoding(ours)
    tuning = "epoch=1", "use_ema=false", "TrainReader.batch_size=1", "LearningRate.base_lr=1e-5"
    succeed(
        "train",
        "-c",
        ours,
        "-o",
        *options,
        *tuning,
        "pretrain_weights=output/small/model_final",
        "snapshot_epoch=99",
    )
    final = f"output/{ours}/model_final.pdparams"
    assert_same_detections(Detector.load(final).predict(image, 0.005), drive(config, final, image))


def test_its_own_classes_are_left_alone():
    before = ppdet.data.transform.Gt2YoloTarget, ppdet.core.workspace.global_config["YOLOv3Loss"]
    from ppdet_yolo import plugin

    names = plugin.install()
    assert before == (
        ppdet.data.transform.Gt2YoloTarget,
        ppdet.core.workspace.global_config["YOLOv3Loss"],
    )
    assert [names[n] for n in ("Gt2YoloTarget", "DarkNet", "YOLOv1Head")] == [
        "FastGt2YoloTarget",
        "FastDarkNet",
        "YOLOv1Head",
    ]
    assert plugin.install() == names
