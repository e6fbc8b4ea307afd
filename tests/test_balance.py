import numpy as np
import pytest

from ppdet_yolo import build_reader, load_config
from ppdet_yolo.data.balance import Balance
from ppdet_yolo.data.dataset import OBJECT, Record, Split


def split_of(labels_by_image):
    records = []
    for labels in labels_by_image:
        objects = np.zeros(len(labels), OBJECT)
        objects["label"] = labels
        records.append(Record("a.jpg", "a.txt", objects))
    return Split("train", records, ["a", "b", "c"])


def shares(labels_by_image):
    """Of the classes among the drawn images' first objects. The fourth is that of images with none."""
    split, rng = split_of(labels_by_image), np.random.default_rng(0)
    balance = Balance(split)
    drawn = balance.images(np.arange(len(split)), rng)
    firsts = [[*balance.shuffled(split.records[i].objects, rng)["label"], 3][0] for i in drawn]
    return np.bincount(firsts, minlength=4) / len(firsts)


@pytest.mark.parametrize(
    ("images", "expected"),
    [
        # A tenth of the draws takes each image once.
        ([[0]] * 800 + [[1]] * 200, [0.53, 0.47, 0, 0]),
        ([[0, 0, 0, 0, 2]] * 500, [0.5, 0, 0.5, 0]),
        # One box counts as a tenth of the mean class's 500, so it weighs 1/50 of a class.
        ([[0]] * 999 + [[1]], [0.982, 0.018, 0, 0]),
        ([[0]] * 700 + [[]] * 300, [0.7, 0, 0, 0.3]),
        ([[]] * 3, [0, 0, 0, 1]),
    ],
)
def test_classes_share_the_draws(images, expected):
    assert shares(images) == pytest.approx(expected, abs=0.015)


def test_no_image_of_a_pool_is_left_out():
    balance, pool = Balance(split_of([[0] * 500, [0], [0], [0]])), np.array([0, 0, 1, 3])
    assert set(balance.images(pool, np.random.default_rng(0))) == {0, 1, 3}


def test_an_epoch_still_holds_each_image_once(shapes):
    options = f"data={shapes}", "image_size=64", "TrainReader={batch_size: 1, mosaic_epoch: 1}"
    reader = build_reader(load_config("yolov3_lite", options))
    files = [file for batch in reader.batches(1) for file in batch.files]
    assert sorted(files) == sorted(record.path for record in reader.split.records)
