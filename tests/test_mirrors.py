"""Classes that a flip would turn into each other."""

import re
from pathlib import Path

import cv2
import numpy as np
import pytest

from ppdet_yolo import build_reader, load_config
from ppdet_yolo.data import mirrors
from tests.helpers import succeed, write
from tests.sets import data_of


@pytest.mark.parametrize(
    "names",
    [
        ["left", "right"], ["turn_left", "turn_right"], ["左", "右"], ["LeftHand", "RightHand"],
        ["no-left-turn"], ["eye_L", "eye_R"], ["leftarrow", "rightarrow"], ["b", "d"], ["<", ">"],
        ["links", "rechts"], ["좌회전"], ["налево", "направо"],
    ],
)  # fmt: skip
def test_sided_names(names):
    assert mirrors.by_name(["stop", *names]) == names


def test_names_that_only_look_sided():
    assert not mirrors.by_name(
        ["leftovers", "upright", "bright", "copyright", "size L", "type b", "type d", "B", "D"]
    )


def arrows(names, mirrored=True):
    """An arrow to the right, and either its mirror image or one that points up."""
    rng = np.random.default_rng(0)
    outline = np.array(
        [[0, 0.35], [0.5, 0.35], [0.5, 0], [1, 0.5], [0.5, 1], [0.5, 0.65], [0, 0.65]]
    )
    other = (1, 0) + outline * (-1, 1) if mirrored else outline[:, ::-1]
    for number in range(40):
        image = rng.integers(0, 90, (96, 96, 3), np.uint8)
        label, size, start = number % 2, rng.integers(24, 48), rng.integers(0, 48, 2)
        points = np.rint((outline, other)[label] * size + start).astype(np.int32)
        cv2.fillPoly(image, [points], rng.integers(130, 256, 3).tolist())
        x, y = (start + size / 2) / 96
        write(Path(f"set/{number}.txt"), f"{label} {x} {y} {size / 96} {size / 96}")
        cv2.imwrite(f"set/{number}.jpg", image)
    write(Path("set/classes.txt"), "\n".join(names))
    return "set"


def test_mirror_images_are_found_whatever_their_names():
    assert mirrors.by_looks(data_of(arrows("AB")).train) == ["A", "B"]
    assert mirrors.by_looks(data_of(arrows("AB", mirrored=False)).train) == []


@pytest.mark.parametrize("name", ["aquarium", "bccd", "chess", "coco_tiny", "voc100"])
def test_ordinary_sets_keep_their_flips(real_data, name):
    split = data_of(real_data / name).train
    assert mirrors.by_name(split.class_names) + mirrors.by_looks(split) == []


@pytest.mark.parametrize("config", ["yolov3_lite", "yolov3_darknet", "yolov1_r18"])
def test_the_recipes_stop_flipping(config):
    reader = build_reader(load_config(config, [f"data={arrows(['right', 'left'])}"]))
    assert [op.prob for op in reader.pipeline.sample_ops if type(op).__name__ == "RandomFlip"] == [
        0
    ]


def test_the_log_says_so_and_a_stated_chance_holds(tiny):
    arguments = "-c", tiny, "--data", arrows("AB"), "-o", "epoch=1"
    assert re.search("RandomFlip is off.*A, B", succeed("train", *arguments))
    assert "RandomFlip stays on" in succeed(
        "train", *arguments, "TrainReader.sample_transforms.RandomFlip.prob=0.5"
    )
