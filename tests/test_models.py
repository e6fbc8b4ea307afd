import numpy as np
import paddle
import pytest

from ppdet_yolo import build_model, build_reader, cpu, load_config, lookup
from ppdet_yolo.building.receptive_field import receptive_fields
from tests.helpers import assert_close, succeed


@pytest.mark.parametrize(
    "name",
    ["yolov3_darknet", "yolov4_cspdarknet", "yolov1_r18", "yolov3_lite", "yolov3_lite_anchors"],
)
def test_each_model_trains_and_detects_alike_on_both_paths(name, shapes):
    cfg = load_config(name, [f"data={shapes}", "image_size=[64, 96]", "TrainReader.batch_size=4"])
    model, batch = build_model(cfg), next(iter(build_reader(cfg)))
    with cpu.disabled(), paddle.no_grad():
        expected = float(model(batch)["loss"])
    loss = model(batch)["loss"]
    loss.backward()
    assert float(loss) == pytest.approx(expected, rel=1e-3)
    assert all(np.isfinite(p.grad.numpy()).all() for p in model.parameters() if not p.stop_gradient)

    model.eval()
    batch = next(iter(build_reader(cfg, "EvalReader")))
    found = model(batch)
    assert found["bbox"].shape == [int(found["bbox_num"].sum()), 6] and len(found["bbox_num"]) == 8
    with paddle.no_grad():
        tuned = model.dense(batch["image"][:2])
        with cpu.disabled():
            assert_close(tuned[0].numpy(), model.dense(batch["image"][:2])[0].numpy(), 1e-3)


@pytest.mark.parametrize(
    ("name", "options", "count"),
    [
        (
            "ResNet",
            {"depth": 18, "layout": "timm"},
            11_176_512,
        ),  # the published counts, less the classifiers
        ("ResNet", {"depth": 34, "layout": "timm"}, 21_284_672),
        ("ResNet", {"depth": 50}, 23_508_032),
        ("DarkNet", {}, 40_584_928),
        ("CSPDarkNet53", {}, 26_617_184),
    ],
)
def test_parameter_counts(name, options, count):
    with paddle.LazyGuard():
        state = lookup(name)(**options).state_dict()
    assert (
        sum(np.prod(v.shape) for k, v in state.items() if not k.endswith(("_mean", "_variance")))
        == count
    )


def test_frozen_stages_keep_their_weights_and_statistics():
    backbone = lookup("MobileNetV3")("small", freeze_at=1)
    before = {name: value.numpy() for name, value in backbone.state_dict().items()}
    sum(y.sum() for y in backbone({"image": paddle.randn([2, 3, 64, 64])})).backward()
    for name, value in backbone.state_dict().items():
        frozen = name.startswith(("stem", "blocks.0", "blocks.1"))
        if name.endswith("_mean"):
            assert np.array_equal(value.numpy(), before[name]) == frozen
        elif name.endswith("weight"):
            assert (value.grad is None) == frozen


def test_receptive_fields(tiny, shapes):
    # By hand: 3, 5, 13 and 29 pixels at stride 8, then 45 and 61 at stride 16.
    (stride, width), _ = receptive_fields(build_model(load_config(tiny)))
    assert stride == 16 and abs(width - 61) < 16
    output = succeed("anchors", "-c", tiny, "-o", "YOLOv3Head.anchors=[[2,2],[3,3],[4,4],[5,5]]")
    scores = {
        line.split()[0]: float(line.split()[1])
        for line in output.splitlines()
        if line.startswith(("current ", "clustered "))
    }
    assert scores["current"] < 0.2 and scores["clustered"] > 0.85
