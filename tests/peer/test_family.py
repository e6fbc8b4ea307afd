"""Each of PaddleDetection's YOLOs against its own classes, built from its own configs."""

import os

import numpy as np
import paddle
import pytest

from ppdet_yolo import build_model, load_config
from ppdet_yolo.config.schema import ops_in
from ppdet_yolo.data.pipeline import collate
from ppdet_yolo.modeling.anchor_free.head import truth_of
from ppdet_yolo.modeling.layers import fix_for_inference
from tests.helpers import assert_close, normalised_samples, padded_truth

ppdet = pytest.importorskip("ppdet")
workspace = ppdet.core.workspace

ANCHOR_FREE = ["picodet_xs_320_coco_lcnet", "ppyoloe_plus_crn_s_80e_coco"]
SMALL = [
    *ANCHOR_FREE,
    "ppyolo_tiny_650e_coco",
    "ppyolo_mbv3_small_coco",
    "ppyolo_r18vd_coco",
    "yolov3_mobilenet_v1_270e_coco",
]
LARGE = [
    *(f"picodet_{size}_320_coco_lcnet" for size in "sml"),
    *(f"ppyoloe_plus_crn_{size}_80e_coco" for size in "mlx"),
    *(f"ppyoloe_crn_{size}_300e_coco" for size in "smlx"),
    *("ppyolo_mbv3_large_coco", "ppyolo_r50vd_dcn_1x_coco"),
    *("ppyolov2_r50vd_dcn_365e_coco", "ppyolov2_r101vd_dcn_365e_coco"),
    *("yolov3_mobilenet_v3_large_270e_coco", "yolov3_r34_270e_coco", "yolov3_r50vd_dcn_270e_coco"),
]
MODELS = SMALL + (LARGE if os.environ.get("PPDET_YOLO_TEST_LARGE") else [])
HEIGHT, WIDTH, CLASSES = 192, 256, 5
COUNTS = {"crowded": (150, 3), "one image empty": (0, 9), "empty": (0, 0)}


def images(rng, count=2):
    coarse = rng.standard_normal((count, 3, HEIGHT // 8, WIDTH // 8), "f4")
    noise = rng.standard_normal((count, 3, HEIGHT, WIDTH), "f4")
    return coarse.repeat(8, 2).repeat(8, 3) + noise / 2


def their_model(path):
    for key, section in list(workspace.global_config.items()):  # it remembers the last config
        if isinstance(section, workspace.SchemaDict):
            section.clear()
        else:
            del workspace.global_config[key]
    cfg = workspace.load_config(str(path))
    workspace.merge_config({"num_classes": CLASSES, "eval_size": None, "norm_type": "bn"})
    cfg["BBoxPostProcess"].get("nms", {}).pop("cpu", None)  # 2.6 does not know this key
    cfg["LCPAN"]["spatial_scales"] = [1 / 8, 1 / 16, 1 / 32]  # it appends to its default
    return workspace.create(cfg.architecture)


def head_of(model):
    return getattr(model, "yolo_head", None) or model.head


def as_if_trained(model, rng):
    """Fresh models hide mistakes: their norms do nothing, and some layers start at zero."""
    for name, parameter in model.named_parameters():
        value = parameter.numpy()
        if "proj_conv" not in name and "scale_reg" not in name:
            spread = 0.1 if value.ndim == 1 else 0.3 / np.sqrt(value[0].size)
            parameter.set_value(
                value + spread * rng.standard_normal(value.shape, "f4").astype("f4")
            )
    for layer in model.sublayers():
        layer._momentum, layer.keep_prob = 0.0, 1.0  # one pass then gives statistics that fit
    model.eval()
    for layer in model.sublayers():
        if isinstance(layer, paddle.nn.BatchNorm2D | paddle.nn.BatchNorm):
            layer.train()
            layer.bias.set_value(layer.bias + 2)  # or depth would magnify rounding a thousandfold
    with paddle.no_grad():
        head_of(model)(model.neck(model.backbone({"image": paddle.to_tensor(images(rng, 4))})))


def both_models(real_data, name):
    (path,) = (real_data / "paddledet_configs").glob(f"*/{name}.yml")
    paddle.seed(0)
    cfg, theirs = load_config(path, [f"num_classes={CLASSES}"]), their_model(path)
    as_if_trained(theirs, np.random.default_rng(0))
    ours = build_model(cfg)
    shapes = [{k: v.shape for k, v in model.state_dict().items()} for model in (ours, theirs)]
    assert shapes[0] == shapes[1]
    ours.set_state_dict(theirs.state_dict())
    for layer in ours.sublayers():
        layer.keep_prob = 1.0
    return cfg, ours, theirs


def training_batch(cfg, counts, epoch):
    rng = np.random.default_rng(1)
    targets = dict(ops_in(cfg["TrainReader"])).get("Gt2YoloTarget")
    if targets:
        samples = normalised_samples(
            rng, HEIGHT, WIDTH, CLASSES, True, [min(n, 50) for n in counts]
        )
        op = ppdet.data.transform.Gt2YoloTarget(**targets | {"num_classes": CLASSES})
        batch = collate(op(samples))
    else:
        batch = padded_truth(rng, counts, HEIGHT, WIDTH, CLASSES) | {"im_id": np.zeros((2, 1))}
    tensors = {key: paddle.to_tensor(value) for key, value in batch.items()}
    return tensors | {"image": paddle.to_tensor(images(rng)), "epoch_id": epoch}


@pytest.mark.parametrize("name", MODELS)
def test_its_state_dict_gives_the_same_detections(real_data, name):
    _, ours, theirs = both_models(real_data, name)
    batch = {
        "image": paddle.to_tensor(images(np.random.default_rng(2))),
        "im_shape": paddle.to_tensor([[HEIGHT, WIDTH]] * 2, "float32"),
        "scale_factor": paddle.to_tensor([[0.5, 0.8], [1, 1]]),
    }
    theirs.eval()
    expected = theirs(batch)["bbox"].numpy()
    for prepare in ours.eval, lambda: fix_for_inference(ours):
        prepare()
        got = ours(batch)["bbox"].numpy()
        nearest = np.abs((got[:, None] - expected) * [1, 100, 1, 1, 1, 1]).max(2).min(1)
        assert len(got) >= 20 and got.shape == expected.shape and (nearest < 0.1).mean() >= 0.98


def head_terms(model, maps, batch):
    head = head_of(model)
    if not hasattr(model, "head"):
        return head(maps, batch)
    terms = head.get_loss(head(maps, True), batch)
    return terms | {"loss": paddle.add_n(list(terms.values()))}


@pytest.mark.parametrize("name", MODELS)
def test_loss_terms_and_gradients(real_data, name):
    cfg, *models = both_models(real_data, name)
    models[1].train()
    for case, counts in COUNTS.items():
        for epoch in 0, 500:
            batch, results = training_batch(cfg, counts, epoch), []
            with paddle.no_grad():
                maps = models[1].neck(models[1].backbone(batch))
            for model in models:
                leaves = [paddle.to_tensor(x.numpy(), stop_gradient=False) for x in maps]
                terms = head_terms(model, leaves, batch)
                terms["loss"].backward()
                results.append((terms, np.concatenate([x.grad.numpy().ravel() for x in leaves])))
            (terms, grads), (their_terms, their_grads) = results
            assert np.isfinite(grads).all() and np.isfinite(float(terms["loss"]))
            if case == "empty" and "picodet" in name:  # theirs divides by zero
                continue
            for key in their_terms.keys() - {"loss_l1"}:
                assert float(terms[key]) == pytest.approx(float(their_terms[key]), rel=1e-4), case
            assert_close(grads, their_grads, 1e-4, (case, epoch))


@pytest.mark.parametrize("name", MODELS)
def test_whole_network_gradients(real_data, name):
    """Rounding flips a few activations' slopes in the deep ones, so their bound is wider."""
    cfg, *models = both_models(real_data, name)
    batch, losses, grads = training_batch(cfg, (20, 3), 0), [], []
    for model in models:
        model.train()
        losses.append(model(batch)["loss"])
        losses[-1].backward()
        state = sorted(model.state_dict().items())
        grads.append({key: value.grad.numpy() for key, value in state if value.grad is not None})
    assert float(losses[0]) == pytest.approx(float(losses[1]), rel=1e-4)
    got, expected = (np.concatenate([own[key].ravel() for key in grads[1]]) for own in grads)
    assert np.linalg.norm(got - expected) < (1e-4 if name in SMALL else 1e-3) * np.linalg.norm(
        expected
    )


@pytest.mark.parametrize("name", ANCHOR_FREE)
@pytest.mark.parametrize("epoch", [0, 500])
def test_assignments(real_data, name, epoch):
    cfg, ours, theirs = both_models(real_data, name)
    seen, head = [], head_of(theirs)
    theirs.train()
    for assigner in head.static_assigner, head.assigner:
        assigner.register_forward_post_hook(lambda _, __, result: seen.append(result))
    for counts in (150, 3), (0, 9), (1, 1):
        batch = training_batch(cfg, counts, epoch)
        maps = theirs.neck(theirs.backbone(batch))
        head_terms(theirs, maps, batch)
        labels, _, scores = (tensor.numpy() for tensor in seen.pop()[:3])
        truth = truth_of(batch, CLASSES)
        owner, cell, score = head_of(ours).assign(head_of(ours).outputs(maps), truth, epoch)
        at = truth.image[owner], cell
        assert np.array_equal(np.nonzero(labels < CLASSES), at)
        assert np.array_equal(labels[at], truth.label[owner])
        assert_close(score, scores.sum(2)[at], 1e-4)
