"""Imported backbones against timm's, on a real photo. It needs PyTorch and the Hugging Face hub."""

import numpy as np
import paddle
import pytest

from ppdet_yolo import lookup
from ppdet_yolo.building.pretrained import load_pretrained
from ppdet_yolo.data.images import read_image
from ppdet_yolo.modeling.blocks import named
from tests.helpers import assert_close

torch, timm = pytest.importorskip("torch"), pytest.importorskip("timm")


@pytest.mark.parametrize(
    ("name", "backbone", "options"),
    [
        ("resnet18.a1_in1k", "ResNet", {"depth": 18, "layout": "timm"}),
        ("resnet34.a1_in1k", "ResNet", {"depth": 34, "layout": "timm"}),
        ("resnet50.a1_in1k", "ResNet", {"depth": 50, "layout": "timm"}),
        ("mobilenetv3_small_100.lamb_in1k", "MobileNetV3", {"model_name": "small"}),
        ("mobilenetv3_large_100.ra_in1k", "MobileNetV3", {"model_name": "large"}),
    ],
)
def test_features(real_data, name, backbone, options):
    photo = read_image(min((real_data / "voc100/JPEGImages").iterdir()))[:320, :416]
    image = np.ascontiguousarray((photo.transpose(2, 0, 1)[None] / 255 - 0.45) / 0.225, "f4")
    model = named(backbone=lookup(backbone)(**options))
    load_pretrained(model, f"timm/{name}", [])
    model.eval()
    reference, seen = timm.create_model(name, pretrained=True).eval(), {}
    stages = (
        reference.blocks[:-1]
        if backbone == "MobileNetV3"
        else [getattr(reference, f"layer{i}") for i in (1, 2, 3, 4)]
    )
    for stage in stages:
        stage.register_forward_hook(lambda _, __, y: seen.update({y.shape[2]: y.numpy().copy()}))
    with torch.no_grad():
        reference(torch.from_numpy(image))
    for features in model.backbone({"image": paddle.to_tensor(image)}):
        assert_close(features.numpy(), seen[features.shape[2]], 1e-3)
