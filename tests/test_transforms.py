import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ppdet_yolo import build_reader, load_config, lookup
from ppdet_yolo.data.transforms.op import rendered
from tests.helpers import assert_close, random_boxes

SEEDS = st.integers(0, 2**31)
BLACK = {"fill_value": 0}
OPS = {
    "RandomExpand": BLACK,
    "RandomCrop": {},
    "RandomFlip": {},
    "Resize": {"target_size": [150, 230], "keep_ratio": False},
    "BatchRandomResize": {"target_size": [160, 224], "keep_ratio": True, "interp": 1},
    "Pad": BLACK,
}


def painted(rng, channel=0):
    """A black image whose one box is a bright rectangle."""
    height, width = rng.integers(60, 160, 2)
    x, y = rng.integers((width // 2, height // 2))
    box = [x, y, x + rng.integers(24, width // 2), y + rng.integers(24, height // 2)]
    image = np.zeros((height, width, 3), np.uint8)
    image[box[1] : box[3], box[0] : box[2], channel] = 255
    return {
        "image": image,
        "gt_bbox": np.array([box], "f4"),
        "gt_class": np.array([[channel]], "i4"),
    }


def extent(mask):
    rows, columns = np.nonzero(mask)
    return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])


@given(SEEDS, st.lists(st.sampled_from(list(OPS)), min_size=1, max_size=5, unique=True))
def test_boxes_follow_their_pixels_and_stay_inside(seed, names):
    rng = np.random.default_rng(seed)
    sample = painted(rng)
    for name in names:
        sample = lookup(name)(**OPS[name]).run(sample, rng)
    image, (box,) = rendered(sample)["image"], sample["gt_bbox"]
    assert (box >= 0).all() and (box[2:] <= image.shape[1::-1]).all()
    assert np.abs(extent(image[..., 0] > 127) - box).max() <= 2


@given(SEEDS, st.booleans(), st.booleans())
def test_mosaic_boxes_follow_their_pixels(seed, keep_ratio, on_objects):
    rng = np.random.default_rng(seed)
    samples = [painted(rng, channel) for channel in (0, 1, 2, 0)]
    samples[3].update(
        image=samples[3]["image"] * 0,
        gt_bbox=np.zeros((0, 4), "f4"),
        gt_class=np.zeros((0, 1), "i4"),
    )
    op = lookup("Mosaic")(
        input_dim=[128, 160],
        scale=[0.5, 1.5],
        enable_mixup=False,
        keep_ratio=keep_ratio,
        on_objects=on_objects,
        degrees=[0, 0],
        shear=[0, 0],
    )
    sample = op.run(rng.permutation(samples).tolist(), rng)
    assert sample["image"].shape == (128, 160, 3)
    for box, (channel,) in zip(sample["gt_bbox"], sample["gt_class"], strict=True):
        assert np.abs(extent(sample["image"][..., channel] > 150) - box).max() <= 1.5


def mosaic_on_objects(side, rng, **options):
    """Of four 200-pixel images, each with one square anywhere in it."""
    corners = rng.integers(201 - side, size=(4, 1, 2))
    samples = [
        {
            "image": np.zeros((200, 200, 3), np.uint8),
            "gt_bbox": np.hstack([corner, corner + side]).astype("f4"),
            "gt_class": np.array([[label]], "i4"),
        }
        for label, corner in enumerate(corners)
    ]
    plain = {"scale": [1, 1], "degrees": [0, 0], "shear": [0, 0], "enable_mixup": False}
    return lookup("Mosaic")(input_dim=200, on_objects=True, **plain | options).run(samples, rng)


@given(SEEDS, st.sampled_from([(0, 1), (90, 1), (0, 1.5)]))
def test_a_mosaic_on_objects_shows_each_one_whole_and_no_padding(seed, warp):
    (degrees, zoom), rng = warp, np.random.default_rng(seed)
    sample = mosaic_on_objects(30, rng, degrees=[degrees] * 2, scale=[zoom] * 2)
    assert sample["gt_class"].ravel().tolist() == [0, 1, 2, 3]
    assert sample["gt_bbox"][:, 2:] - sample["gt_bbox"][:, :2] == pytest.approx(30 * zoom, abs=0.01)
    assert degrees or not sample["image"].any()


@given(SEEDS, st.integers(130, 200))
def test_a_large_object_keeps_its_size_in_a_mosaic(seed, side):
    box = mosaic_on_objects(side, np.random.default_rng(seed))["gt_bbox"][0]
    assert box[2:] - box[:2] == pytest.approx(side, abs=0.01)


@given(SEEDS)
def test_deferred_work_equals_doing_each_op_at_once(seed):
    ops = [
        lookup(n)()
        for n in (
            "RandomDistort",
            "RandomExpand",
            "RandomCrop",
            "RandomFlip",
            "NormalizeImage",
            "Permute",
        )
    ]
    results = []
    for finish in rendered, lambda sample: sample:
        rng = np.random.default_rng(seed)
        sample = painted(rng)
        for op in ops:
            sample = finish(op.run(sample, rng))
        results.append(sample)
    assert_close(results[0]["image"], results[1]["image"], 1e-5)


def test_resize_and_normalise_against_plain_arithmetic():
    image = np.random.default_rng(0).integers(0, 256, (40, 60, 3), np.uint8)
    sample = {"image": image}
    for op in (
        lookup("Decode")(),
        lookup("Resize")([32, 96], False, 2),
        lookup("NormalizeImage")(),
        lookup("Permute")(),
    ):
        sample = op(sample)
    expected = (cv2.resize(image, (96, 32), interpolation=2) / 255 - (0.485, 0.456, 0.406)) / (
        0.229,
        0.224,
        0.225,
    )
    assert_close(sample["image"], expected.transpose(2, 0, 1), 1e-6)
    assert_close(sample["scale_factor"], [0.8, 1.6], 1e-6)


def test_mixup_weights_pixels_and_boxes_alike():
    rng = np.random.default_rng(3)
    mixed = lookup("Mixup")()([painted(rng, 0), painted(rng, 1)])
    assert mixed["gt_score"].sum() == pytest.approx(1)
    assert mixed["image"].max((0, 1))[:2] == pytest.approx(255 * mixed["gt_score"].ravel(), abs=1)


def test_pad_box_drops_nothing():
    rng = np.random.default_rng(0)
    samples = [
        {"gt_bbox": random_boxes(rng, n, 99, 99), "gt_class": np.ones((n, 1), "i4")}
        for n in (120, 0)
    ]
    dense, empty = lookup("PadBox")(num_max_boxes=50)(samples)
    assert (dense["gt_class"].sum(), empty["gt_bbox"].shape, empty["gt_class"].sum()) == (
        120,
        (120, 4),
        0,
    )


def test_the_seed_fixes_every_draw_and_epochs_differ(shapes):
    def two_epochs(*options):
        reader = build_reader(
            load_config("yolov3_darknet_coco", [f"data={shapes}", "image_size=64", *options])
        )
        return [np.concatenate([batch["target2"].numpy() for batch in reader]) for _ in range(2)]

    first, second = two_epochs("worker_num=0")
    assert first.shape == (24, 3, 9, 8, 8)
    assert np.array_equal([first, second], two_epochs("worker_num=3", "cache_mb=1"))
    assert not np.array_equal(first, second)
    assert not np.array_equal(first, two_epochs("seed=1")[0])


def test_random_distort_takes_the_newer_prob():
    image, op = (
        np.full((4, 4, 3), 100, np.uint8),
        lookup("RandomDistort")(brightness=(9, 9, 0), prob=0.3),
    )
    np.random.seed(0)
    changed = [(op({"image": image})["image"] != 100).any() for _ in range(400)]
    assert np.mean(changed) == pytest.approx(0.3, abs=0.07)
