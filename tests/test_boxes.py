import math

import numpy as np
import paddle
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ppdet_yolo import boxes, lookup
from tests.helpers import random_boxes

KINDS = ["iou", "giou", "diou", "ciou"]


def overlap(a, b, kind):
    return boxes.iou(boxes.corners(np.asarray(a, float)), boxes.corners(np.asarray(b, float)), kind)


def test_known_values():
    a, b = (100, 100, 300, 320), (200, 200, 440, 450)
    iou = 12000 / 92000
    diou = iou - (120**2 + 115**2) / (340**2 + 350**2)
    v = 4 / math.pi**2 * (math.atan(200 / 220) - math.atan(240 / 250)) ** 2
    expected = [0.130435, -0.096456, diou, diou - v * v / (1 - iou + v)]
    assert [overlap(a, b, kind) for kind in KINDS] == pytest.approx(expected, abs=1e-6)


@given(st.integers(0, 2**31), st.sampled_from(KINDS), st.floats(0.01, 100))
def test_range_symmetry_and_scale(seed, kind, scale):
    a, b = random_boxes(np.random.default_rng(seed), 40, 300, 200).astype(float).reshape(2, -1, 4)
    value = overlap(a, b, kind)
    assert (value <= overlap(a, b, "iou") + 1e-9).all()
    assert (value >= {"iou": 0, "ciou": -1.5}.get(kind, -1)).all() and (value <= 1).all()
    assert value == pytest.approx(overlap(b, a, kind))
    assert value == pytest.approx(overlap(a * scale, b * scale, kind), abs=1e-5)
    assert overlap(a, a, kind) == pytest.approx(1)
    tensors = (boxes.corners(paddle.to_tensor(each)) for each in (a, b))
    assert boxes.iou(*tensors, kind, paddle).numpy() == pytest.approx(value, abs=1e-6)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("unit", [1, 400])
def test_gradients_stay_finite(kind, unit):
    whole, far, point, line = (
        [0.1, 0.1, 0.4, 0.5],
        [0.6, 0.6, 0.9, 0.8],
        [0.2] * 4,
        [0.1, 0.3, 0.5, 0.3],
    )
    pairs = (
        np.array([[a, b] for a in (whole, far, point, line) for b in (whole, point, line)], "f4")
        * unit
    )
    predicted = paddle.to_tensor(pairs[:, 0], stop_gradient=False)
    loss = lookup("IouLoss")(**{kind: True} if kind != "iou" else {})
    values = loss(boxes.corners(predicted), boxes.corners(paddle.to_tensor(pairs[:, 1])))
    values.sum().backward()
    assert np.isfinite(values.numpy()).all() and np.isfinite(predicted.grad.numpy()).all()


def test_a_squared_loss_still_pulls_disjoint_boxes_together():
    true, loss = boxes.corners(paddle.to_tensor([[0.0, 0, 1, 1]])), lookup("IouLoss")(giou=True)
    near, far = (
        float(loss(boxes.corners(paddle.to_tensor([[x, 0, x + 1, 1]])), true)[0])
        for x in (2.0, 9.0)
    )
    assert near < far


def plain_nms(xyxy, scores, op):
    kept = []
    for index in np.argsort(-scores.ravel(), kind="stable"):
        row, label = divmod(index, scores.shape[1])
        rank = (scores[:, label] > scores[row, label]).sum()
        rivals = [k[2:] for k in kept if op.class_agnostic or k[0] == label]
        if scores[row, label] > op.score_threshold and not 0 <= op.nms_top_k <= rank:
            if not rivals or overlap(xyxy[row], rivals, "iou").max() <= op.nms_threshold:
                kept.append([label, scores[row, label], *xyxy[row]])
    return np.reshape(kept[: op.keep_top_k], (-1, 6))


@given(
    st.integers(0, 2**31),
    st.integers(0, 80),
    st.sampled_from([(-1, False), (9, False), (-1, True)]),
    st.sampled_from([2, 100]),
)
def test_nms_against_a_plain_loop(seed, count, mode, keep_top_k):
    rng = np.random.default_rng(seed)
    xyxy, scores = random_boxes(rng, count, 20, 20), rng.random((count, 3), "f4")
    op = lookup("MultiClassNMS")(0.3, mode[0], keep_top_k, 0.2, class_agnostic=mode[1])
    assert np.array_equal(op(xyxy, scores), plain_nms(xyxy, scores, op))


@pytest.mark.parametrize("threshold", [0.1, 0.7])
def test_close_rivals_of_one_class_vote_on_a_box(threshold):
    rows = [
        ([0, 0, 10, 10], [0.8, 0]),
        ([1, 0, 11, 10], [0.4, 0]),  # the one rival that votes
        ([0, 1, 10, 11], [0.3, 0]),  # too weak
        ([3, 0, 13, 10], [0.6, 0]),  # too far
        ([0, 0, 10, 11], [0, 0.75]),  # of another class
    ]
    op = lookup("MultiClassNMS")(threshold, vote_threshold=0.7)
    found = op(*(np.array(column, "f4") for column in zip(*rows, strict=True)))
    expected = [[0, 0.8, 1 / 3, 0, 10 + 1 / 3, 10], [1, 0.75, 0, 0, 10, 11]]
    assert found == pytest.approx(np.array(expected))
