"""The dense part of an anchor-free head: its scores, their loss as negatives, and its distances."""

from typing import Any

import numpy as np

from ppdet_yolo.cpu.jit import helper
from ppdet_yolo.cpu.pointwise import exp
from ppdet_yolo.cpu.threads import Part, kernel, share
from ppdet_yolo.cpu.vectors import (
    LANES,
    Vector,
    exponent,
    fma,
    if_above,
    load,
    load_one,
    splat,
    sqrt,
    store,
    total,
    two_to_the,
)

_LANE_NUMBERS = np.arange(LANES, dtype=np.float32)


@helper
def _log(x: Vector) -> Vector:
    whole = exponent(x * 1.414213562)
    near_one = x * two_to_the(0 - whole)
    s = (near_one - 1) / (near_one + 1)
    series = splat(2 / 9)
    for coefficient in 2 / 7, 2 / 5, 2 / 3, 2.0:
        series = fma(series, s * s, coefficient)
    return fma(whole, 0.693147181, series * s)


@helper
def _sigmoid(z: Vector) -> tuple[Vector, Vector]:
    """Also one minus it."""
    e = exp(z)
    rest = 1 / (1 + e)
    return e * rest, rest


@kernel
def scores(part: Part, logits: Any, quality: Any, out: Any) -> None:
    """`logits` are [rows, C]. With `quality` [rows, 1], a score is the geometric mean of both."""
    rows, classes = logits.shape
    for row in share(rows, part):
        own = _sigmoid(load_one(quality, row))[0] if quality.size else splat(1)
        for c in range(0, classes, LANES):
            p = _sigmoid(load(logits, row * classes + c, classes - c))[0]
            store(out, row * classes + c, classes - c, sqrt(p * own + 1e-9) if quality.size else p)


@kernel
def focal_background(
    part: Part, logits: Any, quality: Any, dlogits: Any, dquality: Any, sums: Any
) -> None:
    """Each part's sum of -p * p * log(1 - p) over those `scores`, and its gradients."""
    rows, classes = logits.shape
    for row in share(rows, part):
        b, not_b = _sigmoid(load_one(quality, row)) if quality.size else (splat(1), splat(0))
        loss, pull = splat(0), splat(0)
        for c in range(0, classes, LANES):
            at, n = row * classes + c, classes - c
            a, not_a = _sigmoid(load(logits, at, n))
            a = if_above(n, load(_LANE_NUMBERS, 0, LANES), a, 0)
            p, rest = a, not_a
            if quality.size:
                p = sqrt(a * b + 1e-9)
                rest = fma(a, not_b, not_a) / (1 + p)
            miss = 0 - _log(rest)
            slope = 2 * miss + p / rest  # the derivative by p, over p
            slope = slope * (a * b * 0.5 if quality.size else p * p)
            store(dlogits, at, n, slope * not_a)
            loss, pull = fma(a * b if quality.size else p * p, miss, loss), pull + slope
        sums[part[0], 0] += total(loss)
        if quality.size:
            dquality[row, 0] = total(pull * not_b)


@kernel
def expected_bins(part: Part, logits: Any, out: Any) -> None:
    """The mean bin under the softmax of each row."""
    rows, bins = logits.shape
    for row in share(rows, part):
        top = logits[row, 0]
        for i in range(1, bins):
            top = max(top, logits[row, i])
        mass, moment = splat(0), splat(0)
        for i in range(0, bins, LANES):
            numbers = load(_LANE_NUMBERS, 0, LANES) + i
            chances = if_above(bins, numbers, exp(load(logits, row * bins + i, bins - i) - top), 0)
            mass, moment = mass + chances, fma(chances, numbers, moment)
        out[row] = total(moment) / total(mass)
