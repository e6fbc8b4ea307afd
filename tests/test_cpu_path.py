"""The tuned path against Paddle's own kernels, layer by layer."""

import numpy as np
import paddle
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ppdet_yolo import cpu
from ppdet_yolo.machine import PADDLE_LOCK
from ppdet_yolo.modeling import blocks, layers
from ppdet_yolo.modeling.layers import ConvNormAct, NormSpec
from tests.helpers import assert_close


def randomise(layer, seed=0):
    rng = np.random.default_rng(seed)
    for name, value in layer.state_dict().items():
        if value.ndim == 1:
            low = 0.5 if name.endswith(("_variance", "weight")) else -1
            value.set_value(rng.uniform(low, 1.5, value.shape).astype("float32"))


def results(layer, function, x):
    """The output, every gradient and the running statistics, which are then put back."""
    before = {name: value.numpy() for name, value in layer.state_dict().items()}
    x = paddle.to_tensor(x, stop_gradient=False)
    y = layers.leave(function(layers.enter(x)))
    (y * paddle.to_tensor(np.random.default_rng(1).standard_normal(y.shape, "f4"))).sum().backward()
    found = {"y": y.numpy(), "dx": x.grad.numpy()}
    for name, value in layer.state_dict().items():
        found[name] = value.numpy() if value.stop_gradient else value.grad.numpy()
    layer.set_state_dict(before)
    layer.clear_gradients()
    return found


def compare(layer, shape, function=None):
    paddle.seed(0)
    randomise(layer)
    x = np.random.default_rng(2).standard_normal(shape, "f4")
    assert cpu.active()
    tuned = results(layer, function or layer, x)
    with cpu.disabled():
        stock = results(layer, function or layer, x)
    for name in stock:
        assert_close(tuned[name], stock[name], 2e-4, name)


@pytest.mark.parametrize(
    ("channels", "filters", "size", "stride", "groups", "shape"),
    [
        (3, 32, 3, 1, 1, (2, 17, 20)),
        (3, 16, 7, 2, 1, (2, 33, 30)),
        (32, 40, 3, 1, 1, (3, 22, 19)),  # Winograd, with part tiles
        (20, 17, 3, 1, 1, (5, 130, 127)),  # Winograd, in several chunks
        (64, 64, 3, 1, 1, (2, 3, 3)),
        (24, 48, 3, 2, 1, (5, 151, 150)),
        (40, 21, 1, 1, 1, (3, 27, 21)),
        (16, 32, 1, 2, 1, (2, 9, 8)),
        (12, 18, 3, 2, 3, (2, 11, 12)),
        (12, 18, 1, 1, 2, (2, 11, 12)),
        (40, 1, 5, 1, 1, (2, 9, 12)),  # few filters
        (50, 3, 3, 1, 1, (2, 9, 12)),
        (6, 12, 3, 1, 6, (2, 11, 12)),
        (20, 20, 3, 1, 20, (2, 13, 14)),
        (24, 24, 5, 2, 24, (3, 21, 26)),
    ],
)
def test_convolutions(channels, filters, size, stride, groups, shape):
    layer = ConvNormAct(channels, filters, size, stride, groups, norm=NormSpec(), act="swish")
    compare(layer, (shape[0], channels, *shape[1:]))


@given(
    st.integers(1, 19), st.integers(1, 19), st.sampled_from([1, 2, 3, 5]), st.integers(1, 3),
    st.integers(1, 3), st.integers(1, 3), st.integers(0, 9), st.integers(0, 9), st.booleans(),
)  # fmt: skip
def test_any_geometry(depth, filters, size, stride, groups, count, height, width, padded):
    pad = size // 2 * padded
    layer = ConvNormAct(
        depth * groups, filters * groups, size, stride, groups, norm=None, act="mish", pad=pad
    )
    compare(layer, (count, depth * groups, size + height, size + width))


@pytest.mark.parametrize("act", layers.ACTIVATIONS)
@pytest.mark.parametrize("norm", [NormSpec(), NormSpec(frozen=True), None])
def test_activations_and_norms(act, norm):
    layer = ConvNormAct(12, 12, 3, norm=norm, act=act)
    compare(layer, (2, 12, 7, 6), lambda x: layer(x * 3, residual=x))


@pytest.mark.parametrize(
    ("size", "stride", "pad"),
    [(3, 2, None), (5, 1, None), (13, 1, None), (2, 1, (0, 1)), (2, 2, (0, 1))],
)
def test_max_pool(size, stride, pad):
    compare(paddle.nn.Layer(), (2, 11, 9, 10), lambda x: layers.max_pool(x, size, stride, pad))


def test_squeeze_excite():
    compare(blocks.bottleneck_excite(20, 8), (3, 20, 5, 6))


def test_upsample_is_nearest_neighbour():
    x = paddle.randn([2, 3, 4, 5])
    expected = x.numpy().repeat(2, 2).repeat(2, 3)
    assert np.array_equal(layers.leave(layers.upsample(layers.enter(x))).numpy(), expected)
    compare(paddle.nn.Layer(), (2, 3, 4, 5), layers.upsample)


@pytest.mark.parametrize("filters", [24, 80])
def test_folding_keeps_the_output(filters):
    layer = ConvNormAct(16, filters, 3, norm=NormSpec())
    randomise(layer)
    layer.eval()
    x = layers.enter(paddle.randn([1, 16, 20, 20]))
    expected = layer(x).numpy()
    layers.fix_for_inference(layer)
    assert sorted(layer.state_dict()) == ["conv.bias", "conv.weight"]
    assert_close(layer(x).numpy(), expected, 1e-4)


@given(
    st.integers(1, 3), st.sampled_from([1, 5, 33, 101]), st.sampled_from([1, 7, 47, 600, 1033]),
    st.sampled_from([1, 9, 40, 64, 133, 700]), st.booleans(), st.booleans(),
    st.sampled_from(["plain", "packed", "rounded"]),
)  # fmt: skip
def test_matrix_products(count, rows, depth, columns, transposed, accumulate, kind):
    from ppdet_yolo.cpu.matmul import matmul, pack

    rng = np.random.default_rng(0)
    a, b, out = (
        rng.integers(-9, 10, (count, *shape)).astype("f4")  # exact in bfloat16 too
        for shape in ((rows, depth), (depth, columns), (rows, columns))
    )
    a = a.transpose(0, 2, 1).copy().transpose(0, 2, 1) if transposed else a
    expected = a @ b + out * accumulate
    with PADDLE_LOCK:
        matmul(a, pack(b) if kind == "packed" else b, out, accumulate, kind == "rounded")
    assert np.array_equal(out, expected)


@pytest.mark.parametrize(("size", "stride"), [(1, 1), (3, 2), (3, 1)])
def test_bfloat16_stays_near_float32(size, stride):
    if not cpu.has_bfloat16():
        pytest.skip("needs AVX-512 BF16")
    layer = ConvNormAct(48, 64, size, stride, norm=NormSpec(), act="swish")
    x = np.random.default_rng(2).standard_normal((4, 48, 24, 24), "f4")
    exact = results(layer, layer, x)
    with cpu.bfloat16():
        rounded = results(layer, layer, x)
    for name in exact:
        assert_close(rounded[name], exact[name], 0.08 if (size, stride) == (3, 1) else 0.01, name)
    assert not np.array_equal(rounded["dx"], exact["dx"])


def test_an_input_of_the_wrong_shape_is_refused():
    with pytest.raises(ValueError, match="4 channels"):
        ConvNormAct(3, 8, norm=NormSpec())(layers.enter(paddle.zeros([1, 4, 8, 8])))


def test_a_failed_self_check_falls_back(monkeypatch):
    from ppdet_yolo.cpu import depthwise

    monkeypatch.setattr(depthwise, "correlate", lambda x, taps, y, *window: y.fill(0))
    monkeypatch.setattr(paddle.base.core, "set_num_threads", lambda count: None)
    monkeypatch.setattr(cpu, "_obstacle", cpu._obstacle.__wrapped__)
    assert not cpu.active()
    assert "differs from Paddle's" in cpu.describe()


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("pointwise", "through_statistics"),
        ("windows", "max_pool_grad"),
        ("pointwise", "sum_pixels"),
        ("winograd", "from_tiles"),
    ],
)
def test_the_self_check_notices_each_kind_of_kernel(monkeypatch, module, name):
    from ppdet_yolo.cpu import selfcheck

    def wrong(*arguments):
        for array in arguments[1:]:
            if isinstance(array, np.ndarray):
                array.fill(1)

    monkeypatch.setattr(f"ppdet_yolo.cpu.{module}.{name}", wrong)
    with pytest.raises(ArithmeticError):
        selfcheck.check()


@pytest.mark.parametrize(
    "last", [ConvNormAct(4, 4, norm=NormSpec()), blocks.bottleneck_excite(4, 4), layers.upsample]
)
def test_a_second_backward_pass_is_an_error_and_no_crash(last):
    x = paddle.to_tensor(np.ones((2, 4, 3, 3), "f4"), stop_gradient=False)
    loss = last(layers.enter(x)).sum()
    loss.backward(retain_graph=True)
    with pytest.raises(Exception, match="PPDET_YOLO_TUNED=0"):
        loss.backward()


def test_shapes_that_would_read_out_of_bounds_are_refused():
    x, layer = layers.enter(paddle.zeros([2, 8, 2, 2])), ConvNormAct(8, 8, norm=NormSpec())
    layer.batch_norm = NormSpec().build(4)
    for work in (
        lambda: layer(x),
        lambda: ConvNormAct(8, 8, 5, norm=None, pad=0)(x),
        lambda: layers.max_pool(x, 5, 1, (0, 0)),
        lambda: cpu.kernels().GateChannels.apply(x, paddle.ones([2, 1, 1, 4])),
    ):
        with pytest.raises(ValueError, match=r"fit|too small"):
            work()


@given(
    st.integers(1, 40), st.sampled_from([1, 2, 3, 5, 7]), st.integers(1, 3), st.integers(0, 7),
    st.integers(1, 3), st.integers(0, 12), st.integers(0, 20),
)  # fmt: skip
def test_any_depthwise_geometry(channels, size, stride, pad, count, height, width):
    layer = ConvNormAct(
        channels, channels, size, stride, channels, norm=None, act="mish", pad=min(pad, size)
    )
    compare(layer, (count, channels, size + height, size + width))


@pytest.mark.parametrize("learns_share", [False, True])
def test_repvgg_trains_as_two_branches_and_folds_into_one(learns_share):
    layer = blocks.RepBlock(20, blocks.conv_maker(NormSpec(), "swish"), learns_share, True)
    compare(layer, (2, 20, 9, 7))
    layer.eval()
    x = layers.enter(paddle.randn([1, 20, 9, 7]))
    expected = layer(x).numpy()
    layers.fix_for_inference(layer)
    assert sum(value.ndim == 4 for value in layer.state_dict().values()) == 2
    assert_close(layer(x).numpy(), expected, 1e-4)


def test_average_pool():
    compare(paddle.nn.Layer(), (2, 11, 8, 10), layers.avg_pool)
