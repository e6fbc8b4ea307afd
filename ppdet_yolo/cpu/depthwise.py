"""Filters that each see one channel of an NHWC image. `taps` are [size * size, C].

Each thread copies the rows under the window into its ring, [size, C / LANES, span, LANES], between
zeros. The inner loops then have no borders, and read neighbouring pixels from neighbouring lines.
"""

from typing import Any

import numpy as np

from ppdet_yolo.cpu.jit import helper
from ppdet_yolo.cpu.tensors import aligned
from ppdet_yolo.cpu.threads import THREADS, Part, kernel, share
from ppdet_yolo.cpu.vectors import LANES, add_to, clear, fma, load, prefetch, splat, store

_OUTPUTS, _TAPS = 8, 5  # sums at once, which hide each other's latency


def rings(y: np.ndarray, size: int, stride: int) -> np.ndarray:
    span = (y.shape[2] + _OUTPUTS) * stride + size + _TAPS
    return aligned(THREADS, size, -(-y.shape[3] // LANES), span * LANES)


@helper
def _slot(ring: Any, row: int, c: int) -> int:
    size, blocks, length = ring.shape
    return (row % size * blocks + c // LANES) * length


@helper
def _fill(ring: Any, x: Any, rows: Any, filled: int, pad: int, spread: int) -> int:
    """Copy those of a range of all images' rows that are past `filled`, `spread` pixels apart."""
    width, channels = x.shape[2:]
    span = ring.shape[2] // LANES
    first, end = max(0, -(pad // spread)), min(width, (span - 1 - pad) // spread + 1)
    for row in range(max(rows[0], filled), rows[1]):
        start = _slot(ring, row, 0) + pad * LANES
        for column in range(first, end):
            at, to = (row * width + column) * channels, start + column * spread * LANES
            for c in range(0, channels, LANES):
                store(ring, to + c * span, LANES, load(x, at + c, channels - c))
    return max(rows[1], filled)


@helper
def _rows_under(item: int, top: int, size: int, spread: int, height: int) -> Any:
    """The range of all images' rows that a window covers."""
    first, end = max(0, -(-top // spread)), min(height, (top + size - 1) // spread + 1)
    return item * height + first, item * height + end


@helper
def _added_row(sums: Any, ring: Any, at: int, step: int, taps: Any, tap: int, n: int) -> Any:
    a, b, c, d, e, f, g, h = sums
    for kx in range(len(ring)):
        weight, i = load(taps, tap + kx * taps.shape[1], n), at + kx * LANES
        a = fma(load(ring, i, LANES), weight, a)
        b = fma(load(ring, i + step, LANES), weight, b)
        c = fma(load(ring, i + 2 * step, LANES), weight, c)
        d = fma(load(ring, i + 3 * step, LANES), weight, d)
        e = fma(load(ring, i + 4 * step, LANES), weight, e)
        f = fma(load(ring, i + 5 * step, LANES), weight, f)
        g = fma(load(ring, i + 6 * step, LANES), weight, g)
        h = fma(load(ring, i + 7 * step, LANES), weight, h)
    return a, b, c, d, e, f, g, h


@kernel
def correlate(
    part: Part, x: Any, taps: Any, y: Any, rings: Any, stride: int, pad: int, spread: int
) -> None:
    """With a `spread` above 1, it is as if zeros stood between the pixels of `x`."""
    ring, height, (count, out_h, out_w, channels) = rings[part[0]], x.shape[1], y.shape
    size, filled, zero, step = len(ring), 0, splat(0), stride * LANES
    clear(ring, 0, ring.size)
    for out_row in share(count * out_h, part):
        item, oy = divmod(out_row, out_h)
        top = oy * stride - pad
        rows = _rows_under(item, top, size, spread, height)
        filled = _fill(ring, x, rows, filled, pad, spread)
        first_slot, pitch = _slot(ring, rows[0], 0), ring[0].size
        first_tap = ((rows[0] - item * height) * spread - top) * size * channels
        for c in range(0, channels, LANES):
            for ox in range(0, out_w, _OUTPUTS):
                sums = zero, zero, zero, zero, zero, zero, zero, zero
                slot, tap = first_slot, first_tap + c
                for _ in range(rows[0], rows[1]):
                    at = slot + c // LANES * ring.shape[2] + ox * step
                    sums = _added_row(sums, ring, at, step, taps, tap, channels - c)
                    slot = slot + pitch if slot + pitch < ring.size else 0
                    tap += spread * size * channels
                for i in range(_OUTPUTS):
                    if ox + i < out_w:
                        to = (out_row * out_w + ox + i) * channels + c
                        store(y, to, channels - c, sums[i])
                        prefetch(y, to + out_w * channels)


@kernel
def tap_grads(part: Part, x: Any, dy: Any, dtaps: Any, rings: Any, stride: int, pad: int) -> None:
    """`dtaps` [parts, size * size, C] receives one sum for each thread."""
    ring, own, height = rings[part[0]], dtaps[part[0]], x.shape[1]
    (count, out_h, out_w, channels), size, filled = dy.shape, len(ring), 0
    clear(ring, 0, ring.size)
    clear(own, 0, own.size)
    for out_row in share(count * out_h, part):
        item, oy = divmod(out_row, out_h)
        top = oy * stride - pad
        rows = _rows_under(item, top, size, 1, height)
        filled = _fill(ring, x, rows, filled, pad, 1)
        for c in range(0, channels, LANES):
            for row in range(rows[0], rows[1]):
                for kx in range(0, size, _TAPS):
                    start, s0 = _slot(ring, row, c) + kx * LANES, splat(0)
                    s1 = s2 = s3 = s4 = s0
                    for ox in range(out_w):
                        grad = load(dy, (out_row * out_w + ox) * channels + c, channels - c)
                        at = start + ox * stride * LANES
                        s0 = fma(load(ring, at, LANES), grad, s0)
                        s1 = fma(load(ring, at + LANES, LANES), grad, s1)
                        s2 = fma(load(ring, at + 2 * LANES, LANES), grad, s2)
                        s3 = fma(load(ring, at + 3 * LANES, LANES), grad, s3)
                        s4 = fma(load(ring, at + 4 * LANES, LANES), grad, s4)
                    sums, tap = (s0, s1, s2, s3, s4), (row - item * height - top) * size + kx
                    for i in range(_TAPS):
                        if kx + i < size:
                            add_to(own, (tap + i) * channels + c, channels - c, sums[i])
