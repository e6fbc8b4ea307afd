import contextlib
import copy

import numpy as np
import paddle
import pytest
from paddle import nn

from ppdet_yolo import cpu, load_config
from ppdet_yolo.config.registry import create
from ppdet_yolo.config.schema import DEFAULTS
from ppdet_yolo.training.optimizer import Optimizer
from tests.helpers import assert_close

CASES = {
    "momentum": (
        {"regularizer": {"type": "L2", "factor": 0.1}, "clip_grad_by_norm": 0.5},
        lambda p: paddle.optimizer.Momentum(
            0.1, 0.9, p, weight_decay=0.1, grad_clip=nn.ClipGradByGlobalNorm(0.5)
        ),
    ),
    "nesterov": (
        {
            "optimizer": {"type": "Momentum", "use_nesterov": True},
            "regularizer": None,
            "clip_grad_by_value": 0.1,
        },
        lambda p: paddle.optimizer.Momentum(0.1, 0.9, p, True, grad_clip=nn.ClipGradByValue(0.1)),
    ),
    "adamw": (
        {"optimizer": {"type": "AdamW", "weight_decay": 0.2}},
        lambda p: paddle.optimizer.AdamW(
            0.1,
            parameters=p,
            weight_decay=0.2,
            apply_decay_param_fun=lambda name: name == p[0].name,
        ),
    ),
}


def linear():
    paddle.seed(0)
    return nn.Linear(5, 3, bias_attr=paddle.ParamAttr(regularizer=paddle.regularizer.L2Decay(0.0)))


def loss_of(model, x):
    return ((model(paddle.to_tensor(x)) - 1) ** 2).mean()


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("path", [contextlib.nullcontext, cpu.disabled])
def test_accumulated_steps_and_their_average_equal_paddles(case, path):
    options, make_reference = CASES[case]
    model, twin = linear(), linear()
    reference, history = make_reference(twin.parameters()), []
    with path():
        ours = Optimizer(
            DEFAULTS
            | {
                "OptimizerBuilder": options,
                "use_ema": True,
                "ema_decay": 0.5,
                "ema_decay_type": "normal",
            },
            model,
        )
        for x in np.random.default_rng(0).standard_normal((6, 8, 5), "f4"):
            for half in x[:4], x[4:]:
                ours.backward(loss_of(model, half))
            assert ours.step(0.1, batches=2)
            loss_of(twin, x).backward()
            reference.step()
            reference.clear_grad()
            history.append(twin.weight.numpy())
    assert_close(model.weight.numpy(), twin.weight.numpy(), 1e-4)
    assert_close(model.bias.numpy(), twin.bias.numpy(), 1e-4)
    assert_close(ours.final_weights()["weight"], np.average(history, 0, 2.0 ** np.arange(6)), 1e-4)


def test_an_overflow_under_loss_scaling_skips_the_step():
    model, twin, x = linear(), linear(), np.ones((2, 5), "f4")
    with cpu.disabled():
        scaled, plain = (
            Optimizer(copy.copy(DEFAULTS), model, scale_loss=True),
            Optimizer(DEFAULTS, twin),
        )
        scaled.backward(loss_of(model, x) * 1e38)
        assert scaled.step(0.1) and float(scaled.loss_scale) == 512
        for optimizer, layer in (scaled, model), (plain, twin):
            optimizer.backward(loss_of(layer, x))
            optimizer.step(0.1)
    assert_close(model.weight.numpy(), twin.weight.numpy(), 1e-6)


def convolutions():
    """Wide, tall and square matrices, the last one twice, among layers that Muon leaves to AdamW."""
    paddle.seed(0)
    return nn.Sequential(
        nn.Conv2D(3, 16, 1, bias_attr=False),
        nn.Conv2D(16, 32, 3, bias_attr=False),
        nn.Conv2D(32, 48, 1, bias_attr=False),
        nn.Conv2D(48, 48, 1, bias_attr=False),
        nn.Conv2D(48, 48, 1, bias_attr=False),
        nn.Conv2D(48, 48, 4, groups=48, bias_attr=False),
        nn.Conv2D(48, 16, 1),
    )


def orthogonal_by_svd(matrix):
    left, values, right = np.linalg.svd(matrix.astype(float), full_matrices=False)
    values /= (values**4).sum() ** 0.25
    for _ in range(4):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    return left * values @ right


MUON = DEFAULTS | {
    "OptimizerBuilder": {"optimizer": {"type": "Muon", "weight_decay": 0.5, "update_rms": 0.3}}
}


@pytest.mark.parametrize("path", [contextlib.nullcontext, cpu.disabled])
def test_muon_equals_its_formula_on_singular_values_and_adamw_elsewhere(path):
    model, twin, rng = convolutions(), convolutions(), np.random.default_rng(0)
    matrices = [layer.weight for layer in list(twin)[1:5]]
    rest = [p for p in twin.parameters() if all(p is not matrix for matrix in matrices)]
    adamw = paddle.optimizer.AdamW(0.01, parameters=rest, weight_decay=0.5)
    momenta, first = [0] * 4, [p.numpy() for p in twin.parameters()]
    with path():
        ours = Optimizer(MUON, model)
        for _ in range(3):
            grads = [paddle.to_tensor(rng.standard_normal(start.shape, "f4")) for start in first]
            for network in model, twin:
                pairs = zip(network.parameters(), grads, strict=True)
                sum((p * grad).sum() for p, grad in pairs).backward()
            assert ours.step(0.01)
            for index, weight in enumerate(matrices):
                grad = weight.grad.numpy().reshape(len(weight), -1)
                momenta[index] = 0.9 * momenta[index] + grad
                change = orthogonal_by_svd(grad + 0.9 * momenta[index]) * max(grad.shape) ** 0.5
                moved = weight.numpy() * 0.995 - 0.003 * change.reshape(weight.shape)
                weight.set_value(moved.astype("f4"))
            adamw.step()
            twin.clear_gradients()
    for own, expected, start in zip(model.parameters(), twin.parameters(), first, strict=True):
        # In bfloat16, where the processor has it.
        assert_close(own.numpy() - start, expected.numpy() - start, 0.05)


@pytest.mark.parametrize(
    ("path", "factor"), [(contextlib.nullcontext, 0), (cpu.disabled, 0), (cpu.disabled, 1e38)]
)
def test_muon_stands_still_without_a_gradient_or_after_an_overflow(path, factor):
    model, before = convolutions(), convolutions().state_dict()
    with path():
        options = {"optimizer": {"type": "Muon", "weight_decay": 0}}
        optimizer = Optimizer(DEFAULTS | {"OptimizerBuilder": options}, model, bool(factor))
        optimizer.backward(sum(p.sum() for p in model.parameters()) * factor)
        assert optimizer.step(0.1)
    for name, value in model.state_dict().items():
        assert np.array_equal(value.numpy(), before[name].numpy())


def rates(name, overrides, steps, batch_size):
    cfg = load_config(name, overrides)
    schedule = create(cfg, "LearningRate")
    return lambda step: schedule(step, step / steps, cfg["epoch"], batch_size)


def test_the_published_schedule_and_a_short_one():
    rate = rates("yolov3_darknet_coco", [], 270_000, 64)
    assert [rate(s) for s in (0, 2000, 4000, 215_999, 216_000, 243_000)] == pytest.approx(
        [0, 5e-4, 1e-3, 1e-3, 1e-4, 1e-5]
    )
    rate = rates("yolov3_darknet_coco", ["epoch=2"], 100, 8)
    assert [8 * rate(s) for s in (5, 25, 79, 80, 90)] == pytest.approx(
        [2e-4, 1e-3, 1e-3, 1e-4, 1e-5]
    )


def test_cosine_equals_paddles():
    rate = rates("yolov3_darknet", [], 1050, 8)
    reference = paddle.optimizer.lr.CosineAnnealingDecay(0.001, 1000, 0.00002)
    for step in range(50, 1050):
        assert rate(step) == pytest.approx(reference())
        reference.step()


@pytest.mark.parametrize("path", [contextlib.nullcontext, cpu.disabled])
def test_the_default_average_follows_paddledetections_decay(path):
    model, average, product = linear(), 0, 1
    with path():
        ours = Optimizer(DEFAULTS | {"use_ema": True}, model)
        for step, x in enumerate(np.random.default_rng(0).standard_normal((30, 8, 5), "f4")):
            ours.backward(loss_of(model, x))
            ours.step(0.1)
            decay = min(0.9998, (1 + step) / (10 + step))
            average, product = decay * average + (1 - decay) * model.weight.numpy(), product * decay
    assert_close(ours.final_weights()["weight"], average / (1 - product), 1e-5)
