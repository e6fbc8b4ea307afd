"""The tile transforms of Winograd's F(4x4, 3x3) (Lavin and Gray, 2016), and their adjoints.

A 3x3 convolution becomes 36 matrix products with a quarter of the multiplications:
y = A' [(G w G') * (B' x B)] A. Images are NHWC and tiles are [36, tile, channels]. On the input's
side a tile covers 6x6 pixels, and on the output's side 4x4.
"""

from typing import Any

import numpy as np

from ppdet_yolo.cpu.jit import helper
from ppdet_yolo.cpu.threads import Part, kernel, share
from ppdet_yolo.cpu.vectors import LANES, Vector, add_to, load, splat, store

_G = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
WEIGHT_TRANSFORM = np.kron(_G, _G).astype(np.float32)  # [36, 9]


@helper
def _spread(d: Vector, input_side: bool) -> Vector:
    """B' d on the input's side, A d on the output's."""
    if input_side:
        p, q, r, s = d[4] - 4 * d[2], d[3] - 4 * d[1], d[4] - d[2], 2 * (d[3] - d[1])
        return 4 * d[0] - 5 * d[2] + d[4], p + q, p - q, r + s, r - s, 4 * d[1] - 5 * d[3] + d[5]
    p, q, r, s = d[0] + d[2], d[1] + d[3], d[0] + 4 * d[2], 2 * d[1] + 8 * d[3]
    return d[0], p + q, p - q, r + s, r - s, d[3]


@helper
def _gather(m: Vector, input_side: bool) -> Vector:
    """The adjoint of `_spread`."""
    p, q, r, s = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    if input_side:
        second, third = 4 * (m[5] - q) - 2 * s, -5 * m[0] - 4 * p - r
        return 4 * m[0], second, third, q + 2 * s - 5 * m[5], m[0] + p + r, m[5]
    return m[0] + p + r, q + 2 * s, p + 4 * r, q + 8 * s + m[5], splat(0), splat(0)


@helper
def _load_within(array: Any, at: int, step: int, n: int, i: int, first: int, last: int) -> Vector:
    return load(array, at + i * step, n) if first <= i < last else splat(0)


@helper
def _load_six(array: Any, at: int, step: int, n: int, first: int, last: int) -> Vector:
    """Six vectors `step` apart. Those outside [first, last) are padding."""
    return (
        _load_within(array, at, step, n, 0, first, last),
        _load_within(array, at, step, n, 1, first, last),
        _load_within(array, at, step, n, 2, first, last),
        _load_within(array, at, step, n, 3, first, last),
        _load_within(array, at, step, n, 4, first, last),
        _load_within(array, at, step, n, 5, first, last),
    )


@helper
def _store_six(array: Any, at: int, step: int, n: int, values: Vector) -> None:
    for i in range(6):
        store(array, at + i * step, n, values[i])


@helper
def _window(tile: int, length: int, input_side: bool) -> tuple[int, int, int]:
    """A tile's first pixel along one axis, and the range of its six that lies in the image."""
    origin, span = (4 * tile - 1, 6) if input_side else (4 * tile, 4)
    return origin, max(0, -origin), min(span, length - origin)


@kernel
def to_tiles(part: Part, image: Any, tiles: Any, input_side: bool) -> None:
    count, height, width, channels = image.shape
    down, across = (height + 3) // 4, (width + 3) // 4
    tile_step, step = channels, tiles.shape[1] * channels
    for tile in share(count * down * across, part):
        item, place = divmod(tile, down * across)
        top, y0, y1 = _window(place // across, height, input_side)
        left, x0, x1 = _window(place % across, width, input_side)
        to = tile * tile_step
        for y in range(y0, y1):
            at = ((item * height + top + y) * width + left) * channels
            for c in range(0, channels, LANES):
                row = _spread(_load_six(image, at + c, channels, channels - c, x0, x1), input_side)
                _store_six(tiles, to + 6 * y * step + c, step, channels - c, row)
        for x in range(6):
            for c in range(0, channels, LANES):
                at = to + x * step + c
                column = _spread(_load_six(tiles, at, 6 * step, channels - c, y0, y1), input_side)
                _store_six(tiles, at, 6 * step, channels - c, column)


@kernel
def from_tiles(part: Part, tiles: Any, image: Any, input_side: bool, phase: int) -> None:
    """The adjoint of `to_tiles`. It overwrites `tiles`. On the input's side it adds to `image`."""
    count, height, width, channels = image.shape
    down, across = (height + 3) // 4, (width + 3) // 4
    tile_step, step = channels, tiles.shape[1] * channels
    # Input tiles overlap the rows above and below, so each of two phases takes every other row.
    phases = 2 if input_side else 1
    for task in share((count * down - phase + phases - 1) // phases, part):
        band = task * phases + phase
        top, y0, y1 = _window(band % down, height, input_side)
        for tile in range(across):
            left, x0, x1 = _window(tile, width, input_side)
            start = (band * across + tile) * tile_step
            for x in range(6):
                for c in range(0, channels, LANES):
                    at, n = start + x * step + c, channels - c
                    column = _gather(_load_six(tiles, at, 6 * step, n, 0, 6), input_side)
                    _store_six(tiles, at, 6 * step, n, column)
            for y in range(y0, y1):
                to = ((band // down * height + top + y) * width + left) * channels
                for c in range(0, channels, LANES):
                    at, n = start + 6 * y * step + c, channels - c
                    row = _gather(_load_six(tiles, at, step, n, 0, 6), input_side)
                    for x in range(6):
                        if x0 <= x < x1 and input_side:
                            add_to(image, to + x * channels + c, n, row[x])
                        elif x0 <= x < x1:
                            store(image, to + x * channels + c, n, row[x])
