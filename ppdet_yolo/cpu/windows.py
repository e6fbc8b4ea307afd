"""Kernels that slide a square window over NHWC images: patches and max pooling.

`pad` is the padding before the first row and column. The output's shape implies the rest.
"""

from typing import Any

from ppdet_yolo.cpu.jit import helper
from ppdet_yolo.cpu.threads import Part, kernel, share
from ppdet_yolo.cpu.vectors import LANES, clear, if_above, load, splat, store

_BAND = 16  # the floats in a cache line


@helper
def _taps_inside(out_index: int, size: int, stride: int, pad: int, length: int) -> Any:
    """The input index under an output's first tap, and the range of taps inside the image."""
    origin = out_index * stride - pad
    return origin, max(0, -origin), min(size, length - origin)


@helper
def _outputs_over(index: int, size: int, stride: int, pad: int, out_length: int) -> Any:
    """The range of outputs whose window holds this input index."""
    return max(0, (index + pad - size) // stride + 1), min(out_length, (index + pad) // stride + 1)


@kernel
def to_patches(part: Part, x: Any, patches: Any, size: int, stride: int, pad: int) -> None:
    """Fill `patches` [N, out_h, out_w, size * size * C] with the window under each output."""
    count, height, width, channels = x.shape
    _, out_h, out_w, length = patches.shape
    run = size * channels
    for row in share(count * out_h, part):
        item, oy = divmod(row, out_h)
        top, y0, y1 = _taps_inside(oy, size, stride, pad, height)
        for ox in range(out_w):
            left, x0, x1 = _taps_inside(ox, size, stride, pad, width)
            to = (row * out_w + ox) * length
            if (y1 - y0) * (x1 - x0) < size * size:
                clear(patches, to, length)
            for ky in range(y0, y1):
                at = ((item * height + top + ky) * width + left) * channels
                end = x1 * channels
                for i in range(x0 * channels, end, LANES):
                    # Overlapping the last full vector is faster than a masked one.
                    j = max(x0 * channels, min(i, end - LANES))
                    store(patches, to + ky * run + j, end - j, load(x, at + j, end - j))


@kernel
def from_patches(part: Part, patches: Any, x: Any, size: int, stride: int, pad: int) -> None:
    """The adjoint of `to_patches`."""
    count, height, width, channels = x.shape
    _, out_h, out_w, length = patches.shape
    for row in share(count * height, part):
        item, y = divmod(row, height)
        oy0, oy1 = _outputs_over(y, size, stride, pad, out_h)
        for column in range(width):
            ox0, ox1 = _outputs_over(column, size, stride, pad, out_w)
            for c in range(0, channels, LANES):
                total = splat(0)
                for oy in range(oy0, oy1):
                    for ox in range(ox0, ox1):
                        tap = (y + pad - oy * stride) * size + column + pad - ox * stride
                        at = ((item * out_h + oy) * out_w + ox) * length + tap * channels
                        total += load(patches, at + c, channels - c)
                store(x, (row * width + column) * channels + c, channels - c, total)


@kernel
def swap_last_axes(part: Part, source: Any, target: Any) -> None:
    count, rows, columns = source.shape
    bands = (rows + _BAND - 1) // _BAND
    for task in share(count * bands, part):
        item, band = divmod(task, bands)
        for j in range(columns):
            for i in range(band * _BAND, min(rows, (band + 1) * _BAND)):
                target[item, j, i] = source[item, i, j]


@kernel
def max_pool(part: Part, x: Any, y: Any, winners: Any, size: int, stride: int, pad: int) -> None:
    """`winners`, shaped like `y`, receives the number of the first tap that holds the maximum."""
    count, height, width, channels = x.shape
    _, out_h, out_w, _ = y.shape
    for row in share(count * out_h, part):
        item, oy = divmod(row, out_h)
        top, y0, y1 = _taps_inside(oy, size, stride, pad, height)
        for ox in range(out_w):
            left, x0, x1 = _taps_inside(ox, size, stride, pad, width)
            at = ((item * height + top) * width + left) * channels
            to = (row * out_w + ox) * channels
            for c in range(0, channels, LANES):
                best = load(x, at + (y0 * width + x0) * channels + c, channels - c)
                winner = splat(y0 * size + x0)
                for ky in range(y0, y1):
                    for kx in range(x0, x1):
                        value = load(x, at + (ky * width + kx) * channels + c, channels - c)
                        winner = if_above(value, best, ky * size + kx, winner)
                        best = if_above(value, best, value, best)
                store(y, to + c, channels - c, best)
                store(winners, to + c, channels - c, winner)


@kernel
def max_pool_grad(
    part: Part, dy: Any, winners: Any, dx: Any, size: int, stride: int, pad: int
) -> None:
    count, out_h, out_w, channels = dy.shape
    for item in share(count, part):
        clear(dx, item * dx[item].size, dx[item].size)
        for oy in range(out_h):
            for ox in range(out_w):
                for c in range(channels):
                    ky = int((winners[item, oy, ox, c] + 0.5) / size)
                    kx = int(winners[item, oy, ox, c]) - ky * size
                    y, x = oy * stride - pad + ky, ox * stride - pad + kx
                    dx[item, y, x, c] += dy[item, oy, ox, c]
