"""Batch norm, activations and channel gates on [rows, channels] arrays, fused into few passes."""

from typing import Any

import numpy as np

from ppdet_yolo.cpu.jit import helper
from ppdet_yolo.cpu.threads import THREADS, Part, bounds, kernel, share
from ppdet_yolo.cpu.vectors import (
    LANES,
    Vector,
    add_to,
    floor,
    fma,
    if_above,
    load,
    prefetch,
    splat,
    store,
    two_to_the,
)

ACTIVATIONS = (
    *("linear", "relu", "leaky", "relu6", "hardswish", "hardsigmoid", "hardsigmoid5"),
    *("sigmoid", "swish", "mish"),
)
_LINEAR, _RELU, _LEAKY, _RELU6, _HARDSWISH, _HARDSIGMOID, _HARDSIGMOID5, _SIGMOID, _SWISH, _MISH = (
    range(10)
)
_BLOCK = 16  # rows summed in registers at a time
_BLOCKS_PER_SUM = 32  # float32 sums stay this short, and are totalled in float64


@helper
def _clip(z: Vector, low: float, high: float) -> Vector:
    return if_above(low, z, low, if_above(z, high, high, z))


@helper
def exp(z: Vector) -> Vector:
    z = _clip(z, -40.0, 40.0)  # every use has saturated by here, and its square still fits
    whole = floor(z * 1.442695041 + 0.5)
    r = z - whole * 0.693147181
    series = splat(1 / 720)
    for coefficient in 1 / 120, 1 / 24, 1 / 6, 0.5, 1.0, 1.0:
        series = fma(series, r, coefficient)
    return series * two_to_the(whole)


@helper
def _activate(z: Vector, act: int) -> tuple[Vector, Vector]:
    """The activation and its slope."""
    if act == _LINEAR:
        return z, splat(1)
    if act <= _LEAKY:
        slope = if_above(z, 0, 1, 0.1 if act == _LEAKY else 0.0)
        return z * slope, slope
    if act == _RELU6:
        return _clip(z, 0.0, 6.0), if_above(z, 0, if_above(6, z, 1, 0), 0)
    if act == _HARDSIGMOID5:
        return _clip(z * 0.2 + 0.5, 0.0, 1.0), if_above(z, -2.5, if_above(2.5, z, 0.2, 0), 0)
    if act <= _HARDSIGMOID:
        gate = _clip(z * (1 / 6) + 0.5, 0.0, 1.0)
        slope = if_above(z, -3, if_above(3, z, 1 / 6, 0), 0)
        return (gate, slope) if act == _HARDSIGMOID else (z * gate, gate + z * slope)
    e = exp(z)
    sigmoid = e / (1 + e)
    if act == _MISH:
        gate = e * (e + 2) / (e * (e + 2) + 2)  # tanh(softplus(z))
        return z * gate, gate + z * (1 - gate * gate) * sigmoid
    slope = sigmoid * (1 - sigmoid)
    return (sigmoid, slope) if act == _SIGMOID else (z * sigmoid, sigmoid + z * slope)


def blank_sums(rows: np.ndarray) -> np.ndarray:
    """[pieces, 2, C], for two sums over each piece of the rows."""
    pieces = THREADS * (1 + len(rows) // (THREADS * _BLOCK * _BLOCKS_PER_SUM))
    return np.zeros((pieces, 2, rows.shape[1]), np.float32)


@helper
def _total(sums: Any, which: int, channel: int) -> float:
    total = 0.0
    for piece in range(len(sums)):
        total += sums[piece, which, channel]
    return total


@kernel
def sum_moments(part: Part, x: Any, sums: Any) -> None:
    """Sum each channel's offsets from its first value, and their squares."""
    (rows, channels), pieces = x.shape, len(sums)
    for piece in share(pieces, part):
        start, end = bounds(rows, piece, pieces)
        for block in range(start, end, _BLOCK):
            for c in range(0, channels, LANES):
                n, to = channels - c, 2 * piece * channels + c
                # Measuring from a sample of the channel avoids cancellation in the variance.
                pivot, first, second = load(x, c, n), splat(0), splat(0)
                for row in range(block, min(block + _BLOCK, end)):
                    prefetch(x, (row + _BLOCK) * channels + c)
                    offset = load(x, row * channels + c, n) - pivot
                    first += offset
                    second += offset * offset
                add_to(sums, to, n, first)
                add_to(sums, to + channels, n, second)


@kernel
def settle_norm(
    part: Part, x: Any, sums: Any, norm: Any, epsilon: float, rate: float, line: Any
) -> None:
    """Fill `line` [4, C] with the mean, the inverse deviation, and the scale and shift that they give.

    `norm` is the gain, bias, running mean and running variance. With `sum_moments`' sums, the batch's
    statistics are used, and the running ones move towards them at `rate`.
    """
    gain, bias, means, variances = norm
    for c in share(x.shape[1], part):
        mean, variance = means[c], variances[c]
        if len(sums):
            offset = _total(sums, 0, c) / len(x)
            mean = np.float32(x[0, c] + offset)
            variance = np.float32(abs(_total(sums, 1, c) / len(x) - offset * offset))
            means[c] += np.float32(rate) * (mean - means[c])
            variances[c] += np.float32(rate) * (variance - variances[c])
        inverse = np.float32(1) / np.sqrt(variance + np.float32(epsilon))
        scale = inverse * gain[c]
        line[0, c], line[1, c], line[2, c], line[3, c] = (
            mean,
            inverse,
            scale,
            bias[c] - mean * scale,
        )


@kernel
def scale_and_activate(
    part: Part, x: Any, line: Any, act: int, shortcut: Any, residual: Any, y: Any
) -> None:
    """y = act(x * scale + shift + shortcut) + residual. Empty arrays are left out."""
    rows, channels = x.shape
    start, end = bounds(rows, part[0], part[1])
    for block in range(start, end, _BLOCK):
        for c in range(0, channels, LANES):
            n = channels - c
            scale, shift = load(line, 2 * channels + c, n), load(line, 3 * channels + c, n)
            for row in range(block, min(block + _BLOCK, end)):
                at = row * channels + c
                prefetch(x, at + _BLOCK * channels)
                prefetch(y, at + _BLOCK * channels)
                z = fma(load(x, at, n), scale, shift)
                value, _ = _activate(z + load(shortcut, at, n) if shortcut.size else z, act)
                store(y, at, n, value + load(residual, at, n) if residual.size else value)


@kernel
def activation_grad(
    part: Part,
    x: Any,
    dy: Any,
    line: Any,
    act: int,
    shortcut: Any,
    dshortcut: Any,
    dx: Any,
    sums: Any,
) -> None:
    """With dz the gradient before the activation: dx = dz * scale, dshortcut = dz, and `sums`
    receive those of dz and of dz * (x - mean)."""
    (rows, channels), pieces = x.shape, len(sums)
    for piece in share(pieces, part):
        start, end = bounds(rows, piece, pieces)
        for block in range(start, end, _BLOCK):
            for c in range(0, channels, LANES):
                n, to = channels - c, 2 * piece * channels + c
                mean, scale = load(line, c, n), load(line, 2 * channels + c, n)
                shift, first, second = load(line, 3 * channels + c, n), splat(0), splat(0)
                for row in range(block, min(block + _BLOCK, end)):
                    at = row * channels + c
                    value, ahead = load(x, at, n), at + _BLOCK * channels
                    prefetch(x, ahead)
                    prefetch(dy, ahead)
                    prefetch(dx, ahead)
                    z = fma(value, scale, shift)
                    dz = (
                        load(dy, at, n)
                        * _activate(z + load(shortcut, at, n) if shortcut.size else z, act)[1]
                    )
                    store(dx, at, n, dz * scale)
                    if shortcut.size:
                        store(dshortcut, at, n, dz)
                    first, second = first + dz, fma(dz, value - mean, second)
                add_to(sums, to, n, first)
                add_to(sums, to + channels, n, second)


@kernel
def settle_grads(part: Part, sums: Any, line: Any, dgain: Any, dbias: Any) -> None:
    for c in share(len(dgain), part):
        dbias[c], dgain[c] = _total(sums, 0, c), np.float32(_total(sums, 1, c)) * line[1, c]


@kernel
def through_statistics(part: Part, x: Any, line: Any, dgain: Any, dbias: Any, dx: Any) -> None:
    """Take from dx the gradient that flows through the batch's mean and variance."""
    rows, channels = x.shape
    start, end = bounds(rows, part[0], part[1])
    for block in range(start, end, _BLOCK):
        for c in range(0, channels, LANES):
            n = channels - c
            mean, each = load(line, c, n), load(line, 2 * channels + c, n) / rows
            slope = load(dgain, c, n) * load(line, channels + c, n) * each
            level = load(dbias, c, n) * each
            for row in range(block, min(block + _BLOCK, end)):
                at = row * channels + c
                prefetch(x, at + _BLOCK * channels)
                prefetch(dx, at + _BLOCK * channels)
                store(dx, at, n, load(dx, at, n) - ((load(x, at, n) - mean) * slope + level))


@kernel
def gate_images(part: Part, x: Any, gates: Any, y: Any) -> None:
    """y = x * gates, for `x` [N, pixels, C] and `gates` [N, C]."""
    count, pixels, channels = x.shape
    for row in share(count * pixels, part):
        gate_at = row // pixels * channels
        for c in range(0, channels, LANES):
            at, n = row * channels + c, channels - c
            store(y, at, n, load(x, at, n) * load(gates, gate_at + c, n))


@kernel
def sum_pixels(part: Part, x: Any, weights: Any, sums: Any) -> None:
    """sums [N, C] += x * weights, summed over each image. Empty `weights` count as ones."""
    count, pixels, channels = x.shape
    for item in share(count, part):
        for pixel in range(pixels):
            for c in range(0, channels, LANES):
                at, n = (item * pixels + pixel) * channels + c, channels - c
                value = load(x, at, n) * load(weights, at, n) if weights.size else load(x, at, n)
                add_to(sums, item * channels + c, n, value)
