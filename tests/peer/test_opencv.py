"""Darknet networks against OpenCV 4's importer."""

import cv2
import numpy as np
import paddle
import pytest

from ppdet_yolo.inference.saved import open_saved
from ppdet_yolo.modeling.yolov3.darknet import files as darknet
from tests.helpers import assert_close
from tests.test_darknet import TINY, random_model

pytestmark = pytest.mark.skipif(not cv2.__version__.startswith("4."), reason="needs OpenCV 4")


def compare(weights):
    image = np.random.default_rng(0).random((1, 3, 96, 128), "f4")
    reference = cv2.dnn.readNetFromDarknet(str(weights.with_suffix(".cfg")), str(weights))
    reference.setInput(image)
    expected = reference.forward(
        [f"conv_{yolo['conv']}" for yolo in darknet.network_beside(weights).yolos]
    )
    model = open_saved(weights, overrides=["DarknetGraph.epsilon=1e-6"]).model(
        paddle.CPUPlace()
    )  # OpenCV's own
    with paddle.no_grad():
        outputs = model.yolo_head(model.features({"image": paddle.to_tensor(image)}))
    for got, wanted in zip(outputs, expected, strict=True):
        assert_close(got.numpy(), wanted, 1e-3)


def test_every_kind_of_layer(tmp_path):
    compare(
        random_model(tmp_path, TINY.replace("[dropout]\nprobability=0.1", "[route]\nlayers=-1"))
    )


@pytest.mark.parametrize("name", ["yolov3", "yolov3-tiny", "yolov3-spp", "yolov4", "yolov4-tiny"])
def test_published_networks_with_random_weights(tmp_path, real_data, name):
    compare(random_model(tmp_path, (real_data / f"darknet/{name}.cfg").read_text()))


def test_yolo_fastest(real_data):
    compare(real_data / "darknet/yolo-fastest-1.1.weights")
