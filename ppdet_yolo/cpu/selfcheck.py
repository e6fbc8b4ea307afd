"""A quick comparison with Paddle's own kernels, run once before the tuned path is trusted."""

from collections.abc import Callable

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import Tensor

from ppdet_yolo.cpu import conv, ops

_CHANNELS = 20  # whole vectors and a part
_rng = np.random.default_rng(0)


def _random(*shape: int) -> Tensor:
    return paddle.to_tensor(_rng.standard_normal(shape, np.float32), stop_gradient=False)


def _compare(
    what: str, ours: Callable[..., Tensor], theirs: Callable[..., Tensor], *parameters: Tensor
) -> None:
    """`ours` works on NHWC, and `theirs` on NCHW."""
    x = _random(2, 14, 13, _CHANNELS)
    with paddle.set_grad_enabled(True), paddle.amp.auto_cast(enable=False):
        outputs = ours(x), theirs(x.transpose([0, 3, 1, 2])).transpose([0, 2, 3, 1])
        weights = _random(*outputs[1].shape).detach()
        results = [[y, *paddle.grad((y * weights).sum(), [x, *parameters])] for y in outputs]
    for got, expected in zip(*results, strict=True):
        error = np.abs(got.numpy() - expected.numpy()).max() / np.abs(expected.numpy()).max()
        if not error < 1e-3:
            raise ArithmeticError(f"{what} differs from Paddle's by {error:.1e}")


def _check_convolution(size: int, stride: int, groups: int, act: str, fixed: bool = False) -> None:
    weight, gain, bias = (
        _random(_CHANNELS, _CHANNELS // groups, size, size),
        _random(_CHANNELS),
        _random(_CHANNELS),
    )
    block = ops.Block(conv.Geometry(size, stride, size // 2, groups), act, fixed)
    statistics = paddle.zeros([_CHANNELS]), paddle.ones([_CHANNELS])
    norm = ops.Norm(*statistics, 1e-5, 0.9, from_batch=not fixed)

    def plain(x: Tensor) -> Tensor:
        y = F.conv2d(x, weight, None, stride, size // 2, groups=groups)
        return getattr(F, act)(F.batch_norm(y, *statistics, gain, bias, training=not fixed))

    def tuned(x: Tensor) -> Tensor:
        return ops.ConvNormAct.apply(x, weight, gain, bias, None, None, block, norm)

    _compare(f"a {size}x{size} convolution with {act}", tuned, plain, weight, gain, bias)


def check() -> None:
    """Raise unless each kind of layer gives Paddle's outputs and gradients."""
    _check_convolution(3, 1, 1, "swish")
    _check_convolution(3, 2, 1, "mish")
    _check_convolution(3, 1, _CHANNELS, "hardswish")
    _check_convolution(1, 1, 1, "relu", fixed=True)
    _compare(
        "pooling", lambda x: ops.MaxPool.apply(x, 3, 2, 1, 1), lambda x: F.max_pool2d(x, 3, 2, 1)
    )
    _compare(
        "gating",
        lambda x: ops.GateChannels.apply(x, ops.SpatialMean.apply(x)),
        lambda x: x * x.mean([2, 3], keepdim=True),
    )
