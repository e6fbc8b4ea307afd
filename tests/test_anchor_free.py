"""PicoDet's and PP-YOLOE's assigners, losses and NMS. tests/peer compares them with PaddleDetection's."""

import tracemalloc

import numpy as np
import paddle
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ppdet_yolo import cpu, lookup
from ppdet_yolo.boxes import corners, iou
from ppdet_yolo.modeling.anchor_free.assigners import Points, Predictions, Truth
from tests.helpers import assert_close, random_boxes

STRIDES = (8, 16, 32)


def scene(rng, count, side):
    """The points, one image's boxes, and predictions for it."""
    points = Points(tuple((side // s, side // s) for s in STRIDES), STRIDES, 0.5)
    reach = rng.uniform(1, 4, (len(points.centres), 4)) * points.strides * [-1, -1, 1, 1]
    boxes, scores = np.tile(points.centres, 2) + reach, rng.uniform(0.1, 1, (len(reach), 3))
    truth = Truth(
        np.zeros(count, int), rng.integers(3, size=count), random_boxes(rng, count, side, side)
    )
    return (
        points,
        truth,
        Predictions(boxes[None].astype("f4"), lambda _, cell, label: scores[cell, label]),
    )


@given(st.integers(0, 999), st.integers(1, 30))
def test_the_task_aligned_assigner_against_its_dense_form(seed, count):
    points, truth, predicted = scene(np.random.default_rng(seed), count, 96)
    cells = np.arange(len(points.centres))
    overlap = iou(corners(truth.box[:, None]), corners(predicted.boxes[0]))
    inside = (
        (truth.box[:, None, :2] < points.centres) & (points.centres < truth.box[:, None, 2:])
    ).all(2)
    alignment = predicted.scores(0, cells, truth.label[:, None]) * overlap**6 * inside
    claims = inside & (alignment >= np.sort(alignment)[:, -13, None])
    owners = np.where(claims.sum(0) > 1, overlap.argmax(0), claims.argmax(0))
    owner, cell, _ = lookup("TaskAlignedAssigner")()(points, truth, predicted, 5)
    assert np.array_equal(cell, cells[claims.any(0)]) and np.array_equal(owner, owners[cell])


@pytest.mark.parametrize("name", ["ATSSAssigner", "TaskAlignedAssigner"])
def test_a_crowd_needs_less_memory_than_one_array_of_boxes_by_cells(name):
    points, truth, predicted = scene(np.random.default_rng(0), 1500, 1280)
    tracemalloc.start()
    try:
        owner, cell, score = lookup(name)()(points, truth, predicted, 5)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4 * len(truth.box) * len(points.centres) / 2
    assert (
        len(set(cell)) == len(cell) > len(set(owner)) > 400 and 0 <= score.min() <= score.max() <= 1
    )


@pytest.mark.parametrize("has_quality", [False, True])
@pytest.mark.parametrize("classes", [1, 21])
def test_the_varifocal_loss_of_negatives_on_both_paths(has_quality, classes):
    rng = np.random.default_rng(0)
    arrays = [6 * rng.standard_normal((2, 50, n), "f4") for n in (classes, 1)[: 1 + has_quality]]

    def results():
        leaves = [paddle.to_tensor(array, stop_gradient=False) for array in arrays]
        loss = lookup("VarifocalLoss")().background(leaves[0], leaves[1] if has_quality else None)
        return [value.numpy() for value in (loss, *paddle.grad(loss, leaves))]

    chances = [1 / (1 + np.exp(-array.astype(float))) for array in arrays]
    p = np.sqrt(chances[0] * chances[1]) if has_quality else chances[0]
    tuned = results()
    assert tuned[0] == pytest.approx(-(0.75 * p**2 * np.log1p(-p)).sum(), rel=1e-4)
    with cpu.disabled():
        for got, expected in zip(tuned, results(), strict=True):
            assert_close(got, expected, 1e-4)


@pytest.mark.parametrize("gaussian", [False, True])
def test_matrix_nms_against_paddles(gaussian):
    rng = np.random.default_rng(0)
    boxes, scores = random_boxes(rng, 300, 200, 200), rng.random((300, 3), "f4") ** 4
    settings = dict(
        score_threshold=0.05, post_threshold=0.1, nms_top_k=100, keep_top_k=60,
        use_gaussian=gaussian, background_label=-1, normalized=False,
    )  # fmt: skip
    tensors = paddle.to_tensor(boxes[None]), paddle.to_tensor(scores.T[None].copy())
    expected = paddle.vision.ops.matrix_nms(*tensors, **settings)[0].numpy()
    assert np.allclose(lookup("MatrixNMS")(**settings)(boxes, scores), expected, atol=1e-5)
