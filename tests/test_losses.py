"""Each loss against Paddle's own operators, or against its formula in NumPy."""

import numpy as np
import paddle
import pytest

from ppdet_yolo import boxes, build_model, load_config, lookup
from ppdet_yolo.data.pipeline import collate
from ppdet_yolo.modeling import sparse
from ppdet_yolo.modeling.yolov3 import slots
from tests.helpers import ANCHORS, MASKS, STRIDES, assert_close, normalised_samples, random_boxes

BY_LEVEL = [[ANCHORS[i] for i in mask] for mask in MASKS]


def problem(seed, height=128, width=128, classes=5, counts=(4, 2, 0), **options):
    rng = np.random.default_rng(seed)
    samples = normalised_samples(rng, height, width, classes, scores=True, counts=counts)
    labels = collate(samples)
    batch = collate(lookup("Gt2YoloTarget")(ANCHORS, MASKS, STRIDES, classes, **options)(samples))
    outputs = [
        rng.standard_normal((len(counts), 3 * (5 + classes), height // s, width // s), "f4")
        for s in STRIDES
    ]
    return [paddle.to_tensor(y, stop_gradient=False) for y in outputs], {
        k: paddle.to_tensor(v) for k, v in (labels | batch).items()
    }


def with_grads(loss, outputs):
    return [loss.numpy(), *(grad.numpy() for grad in paddle.grad(loss, outputs))]


@pytest.mark.parametrize("smooth", [False, True])
def test_yolov3_loss_equals_paddles_operator(smooth):
    outputs, batch = problem(1)
    assert (
        sum(float((batch[f"target{i}"][:, :, 5] > 0).astype("int32").sum()) for i in range(3)) == 6
    )
    ours = lookup("YOLOv3Loss")(5, 0.5, smooth)(outputs, batch, BY_LEVEL)["loss"]
    theirs = sum(
        paddle.vision.ops.yolo_loss(
            y,
            batch["gt_bbox"],
            batch["gt_class"],
            np.ravel(ANCHORS).tolist(),
            mask,
            5,
            0.5,
            stride,
            batch["gt_score"],
            smooth,
        ).mean()
        for y, mask, stride in zip(outputs, MASKS, STRIDES, strict=True)
    )
    for got, expected in zip(with_grads(ours, outputs), with_grads(theirs, outputs), strict=True):
        assert_close(got, expected, 1e-4)


def test_decoding_equals_paddles_operator():
    outputs, _ = problem(2)
    anchors = [np.ravel(level).tolist() for level in BY_LEVEL]
    xyxy, scores = lookup("YOLOBox")(conf_thresh=0.3)(outputs, anchors)
    size, parts = paddle.full([3, 2], 128, "int32"), []
    for y, sides, stride in zip(outputs, anchors, STRIDES, strict=True):
        both = paddle.concat(
            paddle.vision.ops.yolo_box(y, size, sides, 5, 0.3, stride, False), 2
        ).numpy()
        parts.append(both.reshape(3, 3, -1, 9).transpose(0, 2, 1, 3).reshape(3, -1, 9))
    expected = np.concatenate(parts, 1)
    assert_close(scores.numpy(), expected[..., 4:], 1e-5)
    assert_close(xyxy.numpy() * expected[..., 4:].any(2, keepdims=True), expected[..., :4], 1e-5)


@pytest.mark.parametrize("name", ["YOLOv3Loss", "QualityYOLOLoss"])
def test_the_gpus_way_and_either_layout_give_the_same(name, monkeypatch):
    outputs, batch = problem(3, 96, 160, counts=(20, 0), iou_thresh=0.3)
    loss = lookup(name)(
        **{"iou_loss": "IouLoss", "ignore_thresh": 0.4} if name == "YOLOv3Loss" else {}
    )
    expected = with_grads(loss(outputs, batch, BY_LEVEL)["loss"], outputs)
    strided = [y.transpose([0, 2, 3, 1]).contiguous().transpose([0, 3, 1, 2]) for y in outputs]
    results = [with_grads(loss(strided, batch, BY_LEVEL)["loss"], outputs)]
    for module in sparse, slots:
        monkeypatch.setattr(module, "on_cpu", lambda tensor: False)
    monkeypatch.setattr(slots, "_PAIRS_AT_ONCE", 5000)
    monkeypatch.setattr(paddle.Tensor, "numpy", None)  # nothing may be read back
    value = loss(outputs, batch, BY_LEVEL)["loss"]
    monkeypatch.undo()
    for result in *results, with_grads(value, outputs):
        for got, wanted in zip(result, expected, strict=True):
            assert_close(got, wanted, 1e-5)


def test_large_logits_keep_a_gradient():
    outputs, batch = problem(4)
    outputs = [paddle.to_tensor(np.full(y.shape, 200, "f4"), stop_gradient=False) for y in outputs]
    value, *grads = with_grads(
        lookup("YOLOv3Loss")(5, iou_loss="IouLoss")(outputs, batch, BY_LEVEL)["loss"], outputs
    )
    assert np.isfinite(value) and all(np.isfinite(grad).all() for grad in grads)
    assert grads[0][2, 4] == pytest.approx(1 / 3)


def bce(logits, targets):
    p = 1 / (1 + np.exp(-logits.astype(float)))
    return -(targets * np.log(p) + (1 - targets) * np.log(1 - p))


def test_quality_loss_against_its_formula():
    outputs, batch = problem(5, 64, 96, neighbours=True)
    terms = lookup("QualityYOLOLoss")(obj_weight=1, cls_weight=1, box_weight=1)(
        outputs, batch, BY_LEVEL
    )
    totals, count = np.zeros(3), 0
    for level, stride in enumerate(STRIDES):
        t = np.moveaxis(batch[f"target{level}"].numpy(), 2, 0)
        y = np.moveaxis(outputs[level].numpy().reshape(3, 3, 10, *t.shape[3:]), 2, 0)
        anchor = np.array(BY_LEVEL[level]).T[:, None, :, None, None]
        ours = boxes.around(*(2 / (1 + np.exp(-y[:2])) - 0.5) * stride, *np.exp(y[2:4]) * anchor)
        giou = boxes.iou(ours, boxes.around(*t[:2] * stride, *np.exp(t[2:4]) * anchor), "giou")
        totals += (
            bce(y[4], giou.clip(min=0) * t[5]).sum(),
            (bce(y[5:], t[6:]) * t[5]).sum(),
            ((1 - giou) * t[5]).sum(),
        )
        count += t[5].sum()
    assert [float(terms[k]) for k in ("loss_obj", "loss_cls", "loss_iou")] == pytest.approx(
        totals / count, rel=1e-4
    )


@pytest.mark.parametrize("counts", [(4, 0, 2), (0, 0, 0)])
@pytest.mark.parametrize("per_level", [1, 3])
def test_aligned_loss_against_its_formula_on_the_decoders_boxes(counts, per_level):
    rng, anchors = np.random.default_rng(0), [level[:per_level] for level in BY_LEVEL]
    arrays = [rng.standard_normal((3, per_level * 7, 64 // s, 96 // s), "f4") for s in STRIDES]
    real = np.arange(4) < np.array(counts)[:, None]
    true, labels = random_boxes(rng, 12, 96, 64).reshape(3, 4, 4), rng.integers(2, size=(3, 4))
    batch = {"gt_bbox": true, "gt_class": labels, "pad_gt_mask": real[..., None].astype("f4")}
    outputs = [paddle.to_tensor(y, stop_gradient=False) for y in arrays]
    loss = lookup("AlignedYOLOLoss")(lookup("TaskAlignedAssigner")(3, 0.5, 2), box_weight=1)
    terms = loss(outputs, {k: paddle.to_tensor(v) for k, v in batch.items()}, anchors)

    flat = [np.ravel(level).tolist() for level in anchors]
    decoded = lookup("YOLOBox")(conf_thresh=0, scale_x_y=2)(outputs, flat)
    logits = np.hstack([y.transpose(0, 2, 3, 1).reshape(3, -1, 7) for y in arrays])
    centres = np.array(
        [
            ((x + 0.5) * s, (y + 0.5) * s)
            for s in STRIDES
            for y, x, _ in np.ndindex(64 // s, 96 // s, per_level)
        ]
    )
    totals, mass = np.array([bce(logits[..., 4], 0).sum(), 0, 0]), 0
    for image in np.flatnonzero(counts):
        xyxy, scores = (part[image].numpy() for part in decoded)
        box, label = true[image, real[image]], labels[image, real[image]]
        pairs = boxes.corners(box[:, None]), boxes.corners(xyxy)
        overlap = boxes.iou(*pairs)
        inside = ((box[:, None, :2] < centres) & (centres < box[:, None, 2:])).all(2)
        alignment = scores.T[label] ** 0.5 * overlap**2 * inside
        claims = inside & (alignment >= np.sort(alignment)[:, -3, None])
        owners = np.where(claims.sum(0) > 1, overlap.argmax(0), claims.argmax(0))
        for index in range(len(box)):
            own = claims.any(0) & (owners == index)
            if own.any():
                target = alignment[index, own] / alignment[index, own].max()
                target, z = target * overlap[index, own].max(), logits[image, own]
                totals += (
                    (bce(z[:, 4], target) - bce(z[:, 4], 0)).sum(),
                    bce(z[:, 5:], np.eye(2)[label[index]]).sum(1) @ target,
                    (1 - boxes.iou(*pairs, "giou")[index, own]) @ target,
                )
                mass += target.sum()
    assert [float(terms[k]) for k in ("loss_obj", "loss_cls", "loss_iou")] == pytest.approx(
        totals / max(mass, 1), rel=1e-3
    )
    assert all(np.isfinite(part).all() for part in with_grads(terms["loss"], outputs))


@pytest.mark.parametrize("counts", [(3, 5), (0, 0)])
def test_yolov1_loss_against_its_formula(counts):
    rng = np.random.default_rng(0)
    true = [random_boxes(rng, n, 160, 96) for n in counts]
    objectness, classes, target = lookup("CentreCellMatcher")()(
        true, [rng.integers(4, size=n) for n in counts], (3, 5), 4
    )
    outputs = [rng.standard_normal((2, n, 3, 5), "f4") for n in (1, 4, 4)]
    batch = {"target_obj": objectness, "target_cls": classes, "target_box": target}
    tensors = [paddle.to_tensor(y) for y in outputs]
    loss = lookup("YOLOv1Loss")()(tensors, {k: paddle.to_tensor(v) for k, v in batch.items()})[
        "loss"
    ]

    obj, cls, box = (y.reshape(2, -1, 15).transpose(0, 2, 1) for y in outputs)
    cell = np.stack([np.arange(15) % 5, np.arange(15) // 5], 1)
    centre, size = (1 / (1 + np.exp(-box[..., :2])) + cell) * 32, np.exp(box[..., 2:]) * 32
    xyxy, at = np.concatenate([centre - size / 2, centre + size / 2], 2), objectness[..., 0] > 0
    giou = boxes.iou(boxes.corners(xyxy[at]), boxes.corners(target[at]), "giou")
    expected = bce(obj, objectness).sum() + bce(cls[at], classes[at]).sum() + 5 * (1 - giou).sum()
    assert float(loss) == pytest.approx(expected / max(1, at.sum()), rel=1e-5)
    decoded, scores = lookup("YOLOv1Box")()(tensors, None)
    assert_close(decoded.numpy(), xyxy, 1e-5)
    assert_close(scores.numpy(), np.sqrt(1 / (1 + np.exp(-obj)) / (1 + np.exp(-cls))), 1e-5)


def test_targets_that_do_not_fit_the_head_are_refused():
    _, batch = problem(0, 64, 64)
    with pytest.raises(ValueError, match="must agree on classes"):
        build_model(
            load_config(
                "yolov3_lite_anchors",
                [
                    "num_classes=2",
                    "YOLOv3Head={anchors: [[9,9],[20,20],[40,40]], loss: YOLOv3Loss}",
                ],
            )
        )(batch)
