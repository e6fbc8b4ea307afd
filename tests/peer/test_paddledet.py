"""Our maths against PaddleDetection's, in an environment that has it."""

import copy

import numpy as np
import paddle
import pytest

from ppdet_yolo import build_model, load_config, lookup
from ppdet_yolo.data.pipeline import collate
from ppdet_yolo.data.transforms.canvas import canvas_of
from ppdet_yolo.data.transforms.colour import distorted
from ppdet_yolo.evaluation.voc import voc_ap
from tests.helpers import ANCHORS, MASKS, STRIDES, assert_close, normalised_samples, random_boxes
from tests.test_losses import BY_LEVEL
from tests.test_metrics import scene

ppdet = pytest.importorskip("ppdet")
transform, modeling = ppdet.data.transform, ppdet.modeling

CASES = {
    "random": {},
    "non-square": {"size": (96, 224)},
    "one class": {"classes": 1},
    "mixup": {"scores": True},
    "iou_thresh": {"iou_thresh": 0.213, "scores": True},
}


def both_targets(seed, size=(160, 160), classes=7, scores=False, iou_thresh=1.0):
    samples = normalised_samples(
        np.random.default_rng(seed), *size, classes, scores, counts=(7, 50, 0)
    )
    ops = (
        cls(ANCHORS, MASKS, STRIDES, classes, iou_thresh)
        for cls in (lookup("Gt2YoloTarget"), transform.Gt2YoloTarget)
    )
    return [collate(op(copy.deepcopy(samples))) for op in ops]


@pytest.mark.parametrize("case", CASES)
def test_targets(case):
    for seed in range(10):
        ours, theirs = both_targets(seed, **CASES[case])
        assert ours.keys() == theirs.keys()
        for key in theirs:
            np.testing.assert_allclose(ours[key], theirs[key], atol=1e-5, rtol=0)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(
    ("options", "iou"),
    [
        ({}, None),
        ({"label_smooth": True, "ignore_thresh": 0.4}, {}),
        ({"scale_x_y": 1.05}, {"ciou": True, "loss_square": False}),
        ({}, {"giou": True, "loss_square": False}),
        ({}, {"diou": True, "loss_square": False}),
    ],
)
def test_loss_terms_and_their_gradients(case, options, iou):
    batch = {
        key: paddle.to_tensor(value) for key, value in both_targets(1, **CASES[case])[1].items()
    }
    rng, classes = np.random.default_rng(2), CASES[case].get("classes", 7)
    shapes = [(3, 3 * (5 + classes), *batch[f"target{i}"].shape[3:]) for i in range(3)]
    outputs = [
        paddle.to_tensor(rng.standard_normal(shape, "f4"), stop_gradient=False) for shape in shapes
    ]
    ours, theirs = (
        loss(classes, **options, iou_loss=None if iou is None else iou_loss(**iou))(
            outputs, batch, BY_LEVEL
        )
        for loss, iou_loss in [
            (lookup("YOLOv3Loss"), lookup("IouLoss")),
            (modeling.YOLOv3Loss, modeling.IouLoss),
        ]
    )
    assert ours.keys() == theirs.keys()
    for name in theirs:
        assert float(ours[name]) == pytest.approx(float(theirs[name]), rel=1e-4)
        grads = (paddle.grad(terms[name], outputs, retain_graph=True) for terms in (ours, theirs))
        for got, expected in zip(*grads, strict=True):
            assert_close(got.numpy(), expected.numpy(), 1e-4, name)


def test_its_state_dict_gives_the_same_outputs_and_detections():
    nms = modeling.layers.MultiClassNMS(0.01, 1000, 100, 0.45)
    head = modeling.YOLOv3Head(num_classes=4, loss=None)
    theirs = modeling.YOLOv3(
        modeling.DarkNet(),
        modeling.YOLOv3FPN(),
        head,
        modeling.BBoxPostProcess(4, modeling.layers.YOLOBox(4), nms),
    )
    batch = {
        "image": paddle.randn([2, 3, 96, 128]),
        "im_shape": paddle.to_tensor([[96.0, 128]] * 2),
        "scale_factor": paddle.to_tensor([[0.5, 0.25]] * 2),
    }
    for layer in theirs.sublayers():
        layer._momentum = 0.0  # one pass then gives it running statistics that fit
    theirs.neck(theirs.backbone(batch))
    ours = build_model(load_config("yolov3_darknet_coco", ["num_classes=4"]))
    assert ours.state_dict().keys() == theirs.state_dict().keys()
    ours.set_state_dict(theirs.state_dict())
    results = []
    for model in ours, theirs:
        model.eval()
        results.append([*model.yolo_head(model.neck(model.backbone(batch))), model(batch)["bbox"]])
    for got, expected in zip(results[0][:3], results[1][:3], strict=True):
        assert_close(got.numpy(), expected.numpy(), 1e-3)
    got, expected = (rows[3].numpy() for rows in results)
    nearest = np.abs((got[:, None] - expected) * [1, 100, 1, 1, 1, 1]).max(2).min(1)
    assert got.shape == expected.shape and (nearest < 0.5).mean() > 0.98


@pytest.mark.parametrize("kind", ["hue", "saturation", "contrast", "brightness"])
def test_colour_changes(kind):
    image = np.random.default_rng(0).integers(0, 256, (8, 9, 3), np.uint8)
    expected = getattr(transform.RandomDistort(**{kind: [0.7, 0.7, 0]}), f"apply_{kind}")(image)
    assert_close(distorted(canvas_of(image), kind, 0.7).render(), expected, 1e-5)


def test_the_stock_ops_draw_the_same_distribution():
    from scipy.stats import ks_2samp

    rng = np.random.default_rng(0)
    sources = [
        {
            "image": rng.integers(0, 256, (h, 64, 3), np.uint8),
            "gt_bbox": random_boxes(rng, 5, 64, h),
            "gt_class": np.zeros((5, 1), "i4"),
        }
        for h in (48, 80)
    ]

    def draws(find):
        ops = [
            find(name)()
            for name in ("Mixup", "RandomDistort", "RandomExpand", "RandomCrop", "RandomFlip")
        ]
        np.random.seed(0)
        for _ in range(600):
            sample = copy.deepcopy(sources)
            for op in ops:
                sample = op(sample)
            image, box = sample["image"], sample["gt_bbox"]
            yield (
                *image.shape[:2],
                image.mean(),
                image.std(),
                len(box),
                *box[0],
                sample["gt_score"][0, 0],
            )

    ours, theirs = (
        np.array(list(draws(lookup))),
        np.array(list(draws(lambda name: getattr(transform, name)))),
    )
    assert min(ks_2samp(a, b).pvalue for a, b in zip(ours.T, theirs.T, strict=True)) > 0.001


@pytest.mark.parametrize("map_type", ["11point", "integral"])
def test_voc_map(map_type):
    for seed in range(10):
        found, truth = scene(seed, crowds=False)
        found = found[np.argsort(-found.score)]
        metric = ppdet.metrics.map_utils.DetectionMAP(
            4, map_type=map_type, catid2name=dict(enumerate("abcd"))
        )
        for image in range(truth.image_count):
            own, true = found[found.image == image], truth.image == image
            metric.update(
                own.box,
                own.score,
                own.label,
                truth.box[true],
                truth.label[true],
                truth.difficult[true],
            )
        metric.accumulate()
        assert np.nanmean(voc_ap(found, truth, map_type)) == pytest.approx(metric.get_map())
