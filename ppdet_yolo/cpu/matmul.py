"""Products of stacks of matrices, shared among the kernels' threads."""

import math

import numpy as np
from numba import types

from ppdet_yolo.cpu import blocks
from ppdet_yolo.cpu.blocks import PANEL
from ppdet_yolo.cpu.tensors import aligned
from ppdet_yolo.cpu.threads import THREADS, kernel
from ppdet_yolo.cpu.vectors import HAS_BFLOAT16

_SCRATCH = aligned(THREADS, 1, blocks.SCRATCH_FLOATS)
_WORTH_ROUNDING = 32  # with a shorter side, converting to bfloat16 takes longer than it saves

# One version serves every layout.
_multiply = kernel(
    blocks.multiply, (*[types.Array(types.float32, 3, "A")] * 4, types.intp, *[types.boolean] * 3)
)


def _parts(count: int) -> int:
    return THREADS // math.gcd(THREADS, count)


def pack(b: np.ndarray) -> np.ndarray:
    """`b` in the order that products read it, which saves each of them a copy."""
    count, depth, columns = b.shape
    panels = aligned(count, -(-columns // PANEL), depth, PANEL)
    for index, left in enumerate(range(0, columns, PANEL)):
        panels[:, index, :, : columns - left] = b[:, :, left : left + PANEL]
    panels[:, -1, :, columns - left :] = 0
    return panels


def matmul(
    a: np.ndarray, b: np.ndarray, out: np.ndarray, accumulate: bool = False, rounds: bool = False
) -> None:
    """out = a @ b, or out += a @ b. `a` may be a transposed view, and `b` may come from `pack`.

    With `rounds`, the operands may be rounded to bfloat16, on a processor that has it. The sums stay float32.
    """
    count, rows, depth = a.shape
    columns = out.shape[2]
    rounds = rounds and HAS_BFLOAT16 and min(rows, depth, columns) >= _WORTH_ROUNDING
    if b.ndim == 4:
        panels = b.reshape(count, b.shape[1], -1)
        _multiply(a, panels, out, _SCRATCH, _parts(count), accumulate, True, False)
    elif count == 1 and depth > 4 * max(rows, columns, 16 * THREADS):
        _sum_over_slices(a[0], b[0], out, accumulate, rounds)
    else:
        _multiply(a, b, out, _SCRATCH, _parts(count), accumulate, False, rounds)


def _sum_over_slices(
    a: np.ndarray, b: np.ndarray, out: np.ndarray, accumulate: bool, rounds: bool
) -> None:
    """A long sum into a small result, as a weight's gradient is: each thread takes a slice."""
    rows, depth = a.shape
    even = depth - depth % THREADS
    partial = aligned(THREADS, *out.shape[1:])
    slices = a[:, :even].reshape(rows, THREADS, -1).transpose(1, 0, 2)
    b_slices = b[:even].reshape(THREADS, -1, b.shape[1])
    _multiply(slices, b_slices, partial, _SCRATCH, 1, False, False, rounds)
    if even < depth:
        _multiply(a[None, :, even:], b[None, even:], partial[:1], _SCRATCH, 1, True, False, rounds)
    if accumulate:
        partial[0] += out[0]
    partial.sum(0, out=out[0])
