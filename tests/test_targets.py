import numpy as np
import paddle
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ppdet_yolo import lookup
from tests.helpers import ANCHORS, MASKS, STRIDES, assert_close, normalised_samples


def targets_of(boxes, labels, size=416, **options):
    sample = {
        "image": np.zeros((3, size, size)),
        "gt_bbox": np.array(boxes, "f4").reshape(-1, 4),
        "gt_class": np.array(labels, "i4"),
    }
    (sample,) = lookup("Gt2YoloTarget")(ANCHORS, MASKS, STRIDES, num_classes=3, **options)([sample])
    return [sample[f"target{level}"] for level in range(3)]


def test_a_box_goes_to_its_best_anchor_and_cell():
    coarse, middle, fine = targets_of([[0.5, 0.25, 0.3, 0.2]], [2])
    expected = [0.5, 0.25, np.log(124.8 / 116), np.log(83.2 / 90), 1.94, 1, 0, 0, 1]
    assert coarse[0, :, 3, 6] == pytest.approx(expected, abs=1e-6)
    assert (coarse[:, 5].sum(), middle.any(), fine.any()) == (1, False, False)


def test_in_a_shared_slot_the_later_box_wins_and_both_classes_stay():
    slot = targets_of([[0.5, 0.25, 0.3, 0.2], [0.51, 0.25, 0.3, 0.2]], [0, 1])[0][0, :, 3, 6]
    assert slot[[0, 6, 7, 8]] == pytest.approx([0.63, 1, 1, 0], abs=1e-5)


def test_a_centre_on_the_far_border_and_an_image_with_no_box():
    assert targets_of([[1, 1, 0.3, 0.2]], [0])[0][0, 5, 12, 12] == 1
    assert not any(level.any() for level in targets_of([], []))


def test_neighbours_are_the_two_nearest_cells():
    coarse = targets_of([[0.52, 0.25, 0.3, 0.2]], [0], neighbours=True)[0]
    assert np.argwhere(coarse[0, 5]).tolist() == [[2, 6], [3, 6], [3, 7]]
    assert coarse[0, :2, 3, 7] == pytest.approx([-0.24, 0.25], abs=1e-5)


@given(st.integers(0, 2**31), st.sampled_from([1.0, 1.2, 2.0]))
def test_decoding_inverts_target_building(seed, scale):
    rng = np.random.default_rng(seed)
    height, width = 32 * rng.integers(2, 8, 2)
    op = lookup("Gt2YoloTarget")(ANCHORS, MASKS, STRIDES, 4, iou_thresh=0.4, neighbours=scale == 2)
    (sample,) = normalised_samples(rng, height, width, 4, counts=[1])
    (x, y, w, h), label = sample["gt_bbox"][0] * ((width, height) * 2), sample["gt_class"][0]
    op([sample])
    outputs = []
    for level in range(3):
        logits = np.delete(sample[f"target{level}"], 4, axis=1).astype(float)
        sigmoid = ((logits[:, :2] - 0.5) / scale + 0.5).clip(1e-6, 1 - 1e-6)
        logits[:, :2], logits[:, 4:] = np.log(sigmoid / (1 - sigmoid)), 40 * logits[:, 4:] - 20
        outputs.append(paddle.to_tensor(logits.reshape(1, -1, *logits.shape[2:]), "float32"))
    anchors = [np.ravel([ANCHORS[i] for i in mask]).tolist() for mask in MASKS]
    boxes, scores = (t.numpy()[0] for t in lookup("YOLOBox")(scale_x_y=scale)(outputs, anchors))
    slots, labels = np.nonzero(scores > 0.5)
    assert set(labels) == {label}
    assert_close(boxes[slots], [[x - w / 2, y - h / 2, x + w / 2, y + h / 2]] * len(slots), 1e-4)


def test_the_centre_cell_matcher():
    boxes = [[29, 230, 148, 321], [0, 79, 416, 362], [200, 200, 200.5, 300], [2, 80, 414, 360]]
    objectness, classes, targets = lookup("CentreCellMatcher")()(
        [boxes[:3], boxes, []], [[4, 1, 0], [4, 1, 0, 2], []], (13, 13), 5
    )
    assert (objectness.shape, classes.shape, targets.shape) == (
        (3, 169, 1),
        (3, 169, 5),
        (3, 169, 4),
    )
    assert np.argwhere(classes).tolist() == [[0, 84, 1], [0, 106, 4], [1, 84, 2], [1, 106, 4]]
    assert objectness.sum((1, 2)).tolist() == [2, 2, 0]
    assert [targets[0, 106].tolist(), targets[1, 84].tolist()] == [boxes[0], boxes[3]]
