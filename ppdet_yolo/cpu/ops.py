"""The kernels as differentiable Paddle operations on NHWC tensors."""

import itertools
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import paddle
from paddle import Tensor
from paddle.autograd import PyLayer

from ppdet_yolo.cpu import ROUNDS, conv, pointwise, windows
from ppdet_yolo.cpu import scores as dense
from ppdet_yolo.cpu.tensors import aligned, blank, view
from ppdet_yolo.cpu.threads import THREADS
from ppdet_yolo.machine import PADDLE_LOCK, keep_freed_memory

_NO_ROWS, _NO_SUMS = np.empty((0, 0), np.float32), np.empty((0, 0, 0), np.float32)


@dataclass
class Norm:
    """A batch norm's running statistics, and whether this call uses and records the batch's."""

    mean: Tensor
    variance: Tensor
    epsilon: float
    momentum: float
    from_batch: bool


@dataclass
class Block:
    """What stays the same between the calls of one convolution and its activation."""

    geometry: conv.Geometry
    act: str
    fixed_weights: bool = False
    _laid_out: dict[type, conv.Method] = field(default_factory=dict)
    _last_plan: tuple[Any, ...] = (None,)
    _bias_line: np.ndarray | None = None

    def plan(self, x: np.ndarray, weight: Tensor) -> tuple[conv.Method, tuple[int, ...]]:
        """The way to convolve this input, and the output's shape."""
        if x.shape == self._last_plan[0]:
            return self._last_plan[1]
        weights = view(weight)
        count, height, width, channels = x.shape
        filters, depth, *window = weights.shape
        size, _, _, groups = geometry = self.geometry
        if channels != depth * groups or window != [size, size] or filters % groups:
            raise ValueError(f"Weights {weights.shape} do not fit an input of {channels} channels.")
        shape = count, geometry.out_length(height), geometry.out_length(width), filters
        if min(shape) < 1 or not x.size:
            raise ValueError(
                f"An input of shape {x.shape} is too small for a {size}x{size} window."
            )
        plan = self.method(x, weights, ROUNDS.get()), shape
        if self.fixed_weights:
            self._last_plan = x.shape, plan
        return plan

    def line(self, raw: np.ndarray, gain: Any, bias: Tensor, norm: Norm | None) -> np.ndarray:
        if norm or not self.fixed_weights:
            return _line(raw, gain, view(bias), norm)
        if self._bias_line is None:
            self._bias_line = _line(raw, None, view(bias), None)
        return self._bias_line

    def method(self, x: np.ndarray, weight: np.ndarray, rounds: bool) -> conv.Method:
        kind = conv.cheapest(x.shape, weight, self.geometry, self.fixed_weights)
        if not self.fixed_weights:
            return kind(weight, self.geometry, rounds=rounds)
        if kind not in self._laid_out:
            self._laid_out[kind] = kind(weight, self.geometry, reused=True)
        return self._laid_out[kind]


def _rows(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1, array.shape[-1])


def _rows_of(tensor: Tensor | None) -> np.ndarray:
    return _NO_ROWS if tensor is None else _rows(view(tensor))


def _line(raw: np.ndarray, gain: Tensor | None, bias: np.ndarray, norm: Norm | None) -> np.ndarray:
    """The [4, C] mean, inverse deviation, scale and shift that take `raw` to the activation."""
    line = np.empty((4, raw.shape[1]), np.float32)
    vectors = (bias,) if norm is None else (view(gain), bias, view(norm.mean), view(norm.variance))
    for vector in vectors:
        if vector.shape != raw.shape[1:]:
            raise ValueError(
                f"A norm or bias of shape {vector.shape} does not fit {raw.shape[1]} channels."
            )
    if norm is None:
        line[0], line[1:3], line[3] = 0, 1, bias
        return line
    sums = pointwise.blank_sums(raw) if norm.from_batch else _NO_SUMS
    if norm.from_batch:
        pointwise.sum_moments(raw, sums)
    pointwise.settle_norm(raw, sums, vectors, norm.epsilon, 1.0 - norm.momentum, line)
    return line


def _forward(
    x: Tensor,
    weight: Tensor,
    gain: Tensor | None,
    bias: Tensor,
    residual: Tensor | None,
    shortcut: Tensor | None,
    block: Block,
    norm: Norm | None,
    for_backward: bool,
) -> tuple[Tensor, np.ndarray, np.ndarray]:
    """The output, the convolution's own, and their `_line`."""
    with PADDLE_LOCK:
        method, shape = block.plan(pixels := view(x), weight)
        for added in residual, shortcut:
            if added is not None and tuple(added.shape) != shape:
                raise ValueError(
                    f"A residual of shape {added.shape} does not fit the output's {shape}."
                )
        y, out = blank(*shape)
        method.forward(pixels, raw := aligned(*shape) if for_backward else out)
        line = block.line(rows := _rows(raw), gain, bias, norm)
        act = pointwise.ACTIVATIONS.index(block.act)
        pointwise.scale_and_activate(
            rows, line, act, _rows_of(shortcut), _rows_of(residual), _rows(out)
        )
    return y, raw, line


def _wanted(inputs: tuple[Tensor | None, ...]) -> list[bool | None]:
    """For each argument, whether it needs a gradient. None marks one that is no tensor."""
    return [None if tensor is None else not tensor.stop_gradient for tensor in inputs]


def _answer(wanted: list[bool | None], *grads: Tensor | None) -> tuple[Tensor | None, ...]:
    pairs = zip(wanted, grads, strict=True)
    return tuple(grad if needed else None for needed, grad in pairs if needed is not None)


class _Op(PyLayer):
    @classmethod
    def run(cls, *args: Any) -> Tensor:
        """Paddle frees any PyLayer in its first backward pass, and crashes in a second."""
        y, passes = cls.apply(*args), itertools.count()

        def refuse_second_pass(_: Tensor) -> None:
            if next(passes):
                raise RuntimeError(
                    "The tuned CPU path allows one backward pass for each forward pass. Add the "
                    "losses up first, or set PPDET_YOLO_TUNED=0 to use retain_graph."
                )

        if not y.stop_gradient:
            y._register_grad_hook(refuse_second_pass)
        return y


class ConvNormAct(_Op):
    @staticmethod
    def forward(ctx: Any, *args: Any) -> Tensor:
        x, weight, *_, shortcut, ctx.block, norm = args
        y, ctx.raw, ctx.line = _forward(*args, for_backward=True)  # type: ignore[misc]
        ctx.save_for_backward(x, weight, *([] if shortcut is None else [shortcut]))
        ctx.rounds = ROUNDS.get()
        ctx.wanted, ctx.from_batch = _wanted(args[:6]), norm is not None and norm.from_batch
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        pixels, weights, *added = map(view, ctx.saved_tensor())
        raw, ctx.raw, line = ctx.raw, None, ctx.line
        draw, method = aligned(*raw.shape), ctx.block.method(pixels, weights, ctx.rounds)
        dx, dpixels = blank(*pixels.shape) if ctx.wanted[0] else (None, None)
        dweight, dweights = blank(*weights.shape)
        (dgain, dgains), (dbias, dbiases) = blank(len(weights)), blank(len(weights))
        dshortcut, dadded = blank(*raw.shape) if added else (None, _NO_ROWS)
        shortcuts = (_rows(added[0]), _rows(dadded)) if added else (_NO_ROWS, _NO_ROWS)
        act = pointwise.ACTIVATIONS.index(ctx.block.act)
        with PADDLE_LOCK:
            rows, sums = _rows(raw), pointwise.blank_sums(_rows(raw))
            pointwise.activation_grad(
                rows, _rows(view(dy)), line, act, *shortcuts, _rows(draw), sums
            )
            pointwise.settle_grads(sums, line, dgains, dbiases)
            if ctx.from_batch:
                pointwise.through_statistics(rows, line, dgains, dbiases, _rows(draw))
            del raw, rows
            method.backward(pixels, draw, dpixels, dweights)
        return _answer(ctx.wanted, dx, dweight, dgain, dbias, dy, dshortcut)


def conv_norm_act(
    x: Tensor,
    weight: Tensor,
    gain: Tensor | None,
    bias: Tensor,
    residual: Tensor | None,
    shortcut: Tensor | None,
    block: Block,
    norm: Norm | None,
) -> Tensor:
    """act(norm(conv(x)) * gain + bias + shortcut) + residual"""
    tensors = x, weight, gain, bias, residual, shortcut
    if paddle.is_grad_enabled() and any(_wanted(tensors)):
        keep_freed_memory()
        return ConvNormAct.run(*tensors, block, norm)
    return _forward(*tensors, block, norm, False)[0]


def channels_last(x: Tensor) -> Tensor:
    """NHWC from NCHW. Paddle packs a transposed image many times more slowly than this does."""
    if not (x.stop_gradient and x.is_contiguous()):
        return x.transpose([0, 2, 3, 1])
    count, channels, height, width = x.shape
    y, out = blank(count, height, width, channels)
    with PADDLE_LOCK:
        windows.swap_last_axes(view(x).reshape(count, channels, -1), _images(out))
    return y


class MaxPool(_Op):
    @staticmethod
    def forward(ctx: Any, x: Tensor, size: int, stride: int, before: int, after: int) -> Tensor:
        count, *lengths, channels = ctx.shape = x.shape
        if max(before, after) >= size or min(lengths) < max(1, size - before - after):
            raise ValueError(
                f"A pool of {size}, padded by {before} and {after}, does not fit {x.shape}."
            )
        y, out = blank(
            count, *((n + before + after - size) // stride + 1 for n in lengths), channels
        )
        ctx.window, ctx.winners = (size, stride, before), np.empty_like(out)
        with PADDLE_LOCK:
            windows.max_pool(view(x), out, ctx.winners, *ctx.window)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Tensor:
        dx, dpixels = blank(*ctx.shape)
        with PADDLE_LOCK:
            windows.max_pool_grad(view(dy), ctx.winners, dpixels, *ctx.window)
        return dx


class Upsample(_Op):
    @staticmethod
    def forward(ctx: Any, x: Tensor, factor: int) -> Tensor:
        count, height, width, channels = ctx.shape = x.shape
        ctx.squares = count, height, factor, width, factor, channels
        y, out = blank(count, height * factor, width * factor, channels)
        out.reshape(ctx.squares)[...] = view(x)[:, :, None, :, None]
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Tensor:
        dx, dpixels = blank(*ctx.shape)
        view(dy).reshape(ctx.squares).sum(2).sum(3, out=dpixels)
        return dx


def _images(array: np.ndarray) -> np.ndarray:
    return array.reshape(len(array), -1, array.shape[-1])


def _sum_pixels(x: np.ndarray, weights: np.ndarray) -> tuple[Tensor, np.ndarray]:
    total, sums = blank(len(x), 1, 1, x.shape[-1])
    sums.fill(0)
    with PADDLE_LOCK:
        pointwise.sum_pixels(_images(x), weights, sums)
    return total, sums


def _gate(x: np.ndarray, gates: np.ndarray) -> Tensor:
    y, out = blank(*x.shape)
    with PADDLE_LOCK:
        pointwise.gate_images(_images(x), gates, out)
    return y


class SpatialMean(_Op):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.shape = x.shape
        mean, sums = _sum_pixels(view(x), np.empty((0, 0, 0, 0), np.float32))
        sums /= ctx.shape[1] * ctx.shape[2]
        return mean

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Tensor:
        dx, dpixels = blank(*ctx.shape)
        dpixels[...] = view(dy) / (ctx.shape[1] * ctx.shape[2])
        return dx


class GateChannels(_Op):
    @staticmethod
    def forward(ctx: Any, x: Tensor, gates: Tensor) -> Tensor:
        if gates.shape != [x.shape[0], 1, 1, x.shape[3]]:
            raise ValueError(f"Gates of shape {gates.shape} do not fit an input of {x.shape}.")
        ctx.save_for_backward(x, gates)
        ctx.wanted = _wanted((x, gates))
        return _gate(view(x), view(gates))

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        x, gates = map(view, ctx.saved_tensor())
        return _answer(ctx.wanted, _gate(view(dy), gates), _sum_pixels(x, view(dy))[0])


def avg_pool(x: Tensor) -> Tensor:
    channels = x.shape[3]
    weight, block = (
        paddle.full([channels, 1, 2, 2], 0.25),
        Block(conv.Geometry(2, 2, 0, channels), "linear"),
    )
    return conv_norm_act(x, weight, None, paddle.zeros([channels]), None, None, block, None)


def _quality_rows(logits: Tensor, quality: Tensor | None) -> np.ndarray:
    if quality is not None and quality.shape != [*logits.shape[:-1], 1]:
        raise ValueError(f"Qualities of shape {quality.shape} do not fit logits of {logits.shape}.")
    return _rows_of(quality)


def scores(logits: Tensor, quality: Tensor | None) -> Tensor:
    y, out = blank(*logits.shape)
    with PADDLE_LOCK:
        dense.scores(_rows_of(logits), _quality_rows(logits, quality), out)
    return y


def expected_bins(sides: Tensor) -> Tensor:
    y, out = blank(*sides.shape[:-1], 4)
    with PADDLE_LOCK:
        dense.expected_bins(view(sides).reshape(out.size, -1), out.reshape(-1))
    return y


class FocalBackground(_Op):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, quality: Tensor | None) -> Tensor:
        ctx.grads = [blank(*tensor.shape) for tensor in (logits, quality) if tensor is not None]
        rows, sums = [_rows(array) for _, array in ctx.grads], np.zeros((THREADS, 8))
        with PADDLE_LOCK:
            dense.focal_background(
                _rows_of(logits), _quality_rows(logits, quality), rows[0], rows[-1], sums
            )
        return paddle.full([], sums.sum())

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        grads, ctx.grads = ctx.grads, None
        for _, array in grads:
            array *= float(dy)
        return tuple(tensor for tensor, _ in grads)
