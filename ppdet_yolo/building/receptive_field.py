"""How much of the image each of the head's inputs can see, measured on the network itself."""

import numpy as np
import paddle
from paddle import nn

from ppdet_yolo.modeling.blocks import SqueezeExcite
from ppdet_yolo.modeling.layers import Conv, fix_for_inference

_HEIGHT, _WIDTH = 64, 3072


def receptive_fields(model: nn.Layer) -> list[tuple[int, int]]:
    """Each map's stride, and the width in pixels that reaches one of its cells, to within a stride.

    It overwrites the model's weights. Squeeze-and-excitation, which sees everything, is left out.
    """
    fix_for_inference(model)
    for layer in model.sublayers():
        if isinstance(layer, SqueezeExcite):
            layer.excite[-1].register_forward_post_hook(lambda _, __, y: paddle.ones_like(y))
        elif isinstance(layer, Conv):
            layer.act = "linear"
            layer.weight.set_value(paddle.ones_like(layer.weight))
            layer.bias.set_value(paddle.zeros_like(layer.bias))
            # Each layer passes on only whether it was reached, so nothing fades or overflows.
            layer.register_forward_post_hook(lambda _, __, y: (y > 0.5).astype("float32"))
    image = np.zeros((1, 3, _HEIGHT, _WIDTH), np.float32)
    image[..., _WIDTH // 2] = 1
    with paddle.no_grad():
        maps = model.features({"image": paddle.to_tensor(image)})
    reached = (int(y.numpy().any((0, 1, 2)).sum()) for y in maps)
    return [
        (stride, stride * cells)
        for stride, cells in zip(model.get_head().strides, reached, strict=True)
    ]
