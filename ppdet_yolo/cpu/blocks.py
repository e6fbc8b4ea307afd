"""The inside of a matrix product: blocks that fit the caches, and tiles that fit the registers.

BLAS is slower here. It copies both operands and clears the result, which with few channels takes
longer than the sums, and it passes over AVX-512 on some processors that have it.
"""

from typing import Any

from ppdet_yolo.cpu.jit import helper
from ppdet_yolo.cpu.threads import Part, bounds, share
from ppdet_yolo.cpu.vectors import (
    HAS_BFLOAT16,
    LANES,
    Vector,
    fma,
    fma_pairs,
    load,
    load_one,
    paired,
    splat,
    store,
)

# A tile's sums take 24 of AVX-512's 32 registers, or 12 of AVX2's 16.
_ROWS, _VECTORS = 6, LANES // 4
PANEL = _VECTORS * LANES
_BAND = 8 * _ROWS
_DEPTH, _B_FLOATS = 512, 65536  # a tile's rows of `a` stay in the L1 cache, and `b` in the L2
# A transposed `a` takes a cache line for each step, and AVX2's processors have small L1 caches.
_TRANSPOSED_DEPTH = 128 if LANES == 8 else _DEPTH
SCRATCH_FLOATS = _B_FLOATS + _BAND * _DEPTH


@helper
def _plus(a: Vector, b: Vector, total: Vector, pairs: bool) -> Vector:
    if HAS_BFLOAT16 and pairs:
        return fma_pairs(a, b, total)
    return fma(a, b, total)


@helper
def _added(sums: Vector, factor: Vector, row: Vector, pairs: bool) -> Vector:
    return (
        _plus(factor, row[0], sums[0], pairs),
        _plus(factor, row[1], sums[1], pairs),
        _plus(factor, row[2], sums[2], pairs),
        _plus(factor, row[3], sums[3], pairs),
    )


@helper
def _put(out: Any, to: int, columns: int, sums: Vector, vectors: int, adds: bool) -> None:
    for i in range(vectors):
        at, n = to + i * LANES, columns - i * LANES
        store(out, at, n, sums[i] + load(out, at, n) if adds else sums[i])


@helper
def _tile(left: Any, right: Any, result: Any, depth: int, vectors: int, pairs: bool) -> None:
    """Rows past the last repeat it, and are not stored. Unused vectors are compiled away."""
    (a, a_at, down, along), (b, b_at), (out, to, out_step, rows, columns, adds) = (
        left,
        right,
        result,
    )
    last = (rows - 1) * down
    r1, r2, r3 = min(down, last), min(2 * down, last), min(3 * down, last)
    r4, r5 = min(4 * down, last), min(5 * down, last)
    s0 = s1 = s2 = s3 = s4 = s5 = splat(0), splat(0), splat(0), splat(0)
    for k in range(depth):
        at, start = a_at + k * along, b_at + k * PANEL
        row = (
            load(b, start, LANES),
            load(b, start + LANES, LANES),
            load(b, start + 2 * LANES, LANES),
            load(b, start + 3 * LANES, LANES),
        )
        s0 = _added(s0, load_one(a, at), row, pairs)
        s1 = _added(s1, load_one(a, at + r1), row, pairs)
        s2 = _added(s2, load_one(a, at + r2), row, pairs)
        s3 = _added(s3, load_one(a, at + r3), row, pairs)
        s4 = _added(s4, load_one(a, at + r4), row, pairs)
        s5 = _added(s5, load_one(a, at + r5), row, pairs)
    sums = s0, s1, s2, s3, s4, s5
    for i in range(_ROWS):
        if i < rows:
            _put(out, to + i * out_step, columns, sums[i], vectors, adds)


@helper
def _narrowest_tile(left: Any, right: Any, result: Any, depth: int, pairs: bool) -> None:
    columns = result[4]
    if columns <= LANES:
        _tile(left, right, result, depth, 1, pairs)
    elif _VECTORS == 2 or columns <= 2 * LANES:
        _tile(left, right, result, depth, 2, pairs)
    elif columns <= 3 * LANES:
        _tile(left, right, result, depth, 3, pairs)
    else:
        _tile(left, right, result, depth, 4, pairs)


@helper
def _piece(array: Any, at: int, n: int, partner: int, partner_n: int, pairs: bool) -> Vector:
    values = load(array, at, n)
    if pairs:
        return paired(values, load(array, at + partner, partner_n))
    return values


@helper
def _copy_panels(source: Any, depth: int, width: int, target: Any, panel: int, pairs: bool) -> None:
    """[depth, width] becomes [width / panel, depth, panel]. `pairs` folds the depth in half."""
    (array, at, step), (scratch, to) = source, target
    folded = (depth + pairs) >> pairs
    for k in range(folded):
        for first in range(0, width, panel):
            for c in range(first, min(first + panel, width), LANES):
                n = width - c
                values = _piece(
                    array, at + k * step + c, n, folded * step, n * (k + folded < depth), pairs
                )
                store(scratch, to + first * folded + k * panel + c - first, LANES, values)


@helper
def _band(a: Any, at: int, rows: int, depth: int, scratch: Any, to: int, pairs: bool) -> Any:
    """Some rows of `a` as a tile reads them: an array, an offset, and the steps down and along."""
    down, along = a.strides[1] // 4, a.strides[2] // 4
    if down == 1 and along != 1:
        _copy_panels((a, at, along), depth, rows, (scratch, to), _BAND, pairs)
        return scratch, to, 1, _BAND
    if not pairs:
        return a, at, down, along
    folded = (depth + 1) // 2
    for row in range(rows):
        for k in range(0, folded, LANES):
            values = _piece(a, at + row * down + k, folded - k, folded, depth - folded - k, True)
            store(scratch, to + row * _DEPTH + k, LANES, values)
    return scratch, to, _DEPTH, 1


@helper
def _block(left: Any, right: Any, result: Any, depth: int, spare: Any, pairs: bool) -> None:
    """Any number of rows of `a` times panels of `b` that fit the cache."""
    (a, a_at), (b, b_at, panel_step) = left, right
    out, to, rows, columns, adds = result
    folded, out_step = (depth + pairs) >> pairs, out.strides[1] // 4
    for top in range(0, rows, _BAND):
        height, start = min(_BAND, rows - top), a_at + top * (a.strides[1] // 4)
        band, at, down, along = _band(a, start, height, depth, spare[0], spare[1], pairs)
        for row in range(0, height, _ROWS):
            for column in range(0, columns, PANEL):
                strip = band, at + row * down, down, along
                panel = b, b_at + column // PANEL * panel_step
                corner = to + (top + row) * out_step + column
                tile = out, corner, out_step, height - row, columns - column, adds
                if HAS_BFLOAT16 and pairs:
                    _narrowest_tile(strip, panel, tile, folded, True)
                else:
                    _narrowest_tile(strip, panel, tile, folded, False)


@helper
def _even(length: int, most: int, unit: int) -> int:
    """A step of at most `most`, and a multiple of `unit`, that cuts `length` into similar pieces."""
    pieces = -(-length // (most // unit * unit))
    return -(-length // (pieces * unit)) * unit


def multiply(
    part: Part,
    a: Any,
    b: Any,
    out: Any,
    scratch: Any,
    pieces: int,
    accumulate: bool,
    packed: bool,
    pairs: bool,
) -> None:
    """Each product of the stack is cut into `pieces`, and each thread has a row of `scratch`.

    A `packed` b is [count, columns / PANEL, depth * PANEL]. `pairs` rounds both to bfloat16.
    """
    count, rows, depth = a.shape
    columns = out.shape[2]
    depth_step = _even(depth, _TRANSPOSED_DEPTH if a.strides[1] == 4 else _DEPTH, LANES)
    column_step = _even(columns, (_B_FLOATS << pairs) // depth_step, PANEL)
    own = part[0] * SCRATCH_FLOATS
    for task in share(count * pieces, part):
        item, piece = divmod(task, pieces)
        top, bottom, left, right = 0, rows, 0, columns
        if rows >= columns:
            top, bottom = bounds(rows, piece, pieces)
        else:
            left, right = bounds(-(-columns // PANEL), piece, pieces)
            left, right = left * PANEL, min(right * PANEL, columns)
        for column in range(left, right, column_step):
            width = min(column_step, right - column)
            to = (item * out.strides[0] + top * out.strides[1]) // 4 + column
            for k in range(0, depth, depth_step):
                length, at = min(depth_step, depth - k), item * b.strides[0] // 4
                step = b.strides[1] // 4
                if packed:
                    panels = b, at + column // PANEL * step + k * PANEL, step
                else:
                    source = b, at + k * step + column, step
                    _copy_panels(source, length, width, (scratch, own), PANEL, pairs)
                    panels = scratch, own, ((length + pairs) >> pairs) * PANEL
                a_at = (item * a.strides[0] + top * a.strides[1] + k * a.strides[2]) // 4
                result = out, to, bottom - top, width, accumulate or k > 0
                _block((a, a_at), panels, result, length, (scratch, own + _B_FLOATS), pairs)
