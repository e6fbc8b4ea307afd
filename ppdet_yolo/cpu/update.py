"""The optimizer's step in one pass over memory, which is all that limits it."""

from typing import Any

import numpy as np

from ppdet_yolo.cpu.jit import helper
from ppdet_yolo.cpu.threads import Part, kernel, share
from ppdet_yolo.cpu.vectors import LANES, if_above, load, splat, sqrt, store

_TINY = 1e-30


@helper
def _flushed(moment: Any) -> Any:
    """An idle parameter's moments decay into denormals, which some processors handle slowly."""
    return if_above(_TINY, moment, if_above(moment, -_TINY, 0, moment), moment)


@kernel
def momentum(
    part: Part, arrays: Any, scale: float, rate: float, decay: float, keep: float, nesterov: bool
) -> None:
    """`arrays` are the values, gradients and velocity. It uses `grads * scale`, and clears them."""
    values, grads, velocities = arrays
    for block in share((len(values) + LANES - 1) // LANES, part):
        at, n = block * LANES, len(values) - block * LANES
        value = load(values, at, n)
        grad = load(grads, at, n) * scale + value * decay
        velocity = load(velocities, at, n) * keep + grad
        store(values, at, n, value - (grad + velocity * keep if nesterov else velocity) * rate)
        store(grads, at, n, splat(0))
        store(velocities, at, n, _flushed(velocity))


@kernel
def adamw(part: Part, arrays: Any, scale: float, rate: float, decay: float, settings: Any) -> None:
    """As `momentum`, with two moments. The corrections are 1 / (1 - beta ** step)."""
    values, grads, firsts, seconds = arrays
    beta1, beta2, epsilon, first_correction, second_correction = settings
    for block in share((len(values) + LANES - 1) // LANES, part):
        at, n = block * LANES, len(values) - block * LANES
        grad = load(grads, at, n) * scale
        first = load(firsts, at, n) * beta1 + grad * (1 - beta1)
        second = load(seconds, at, n) * beta2 + grad * grad * (1 - beta2)
        change = first * first_correction / (sqrt(second * second_correction) + epsilon)
        store(values, at, n, load(values, at, n) * (1 - rate * decay) - change * rate)
        store(grads, at, n, splat(0))
        store(firsts, at, n, _flushed(first))
        store(seconds, at, n, _flushed(second))


@kernel
def move_towards(part: Part, average: Any, values: Any, weight: float) -> None:
    for i in share(len(values), part):
        average[i] += (values[i] - average[i]) * np.float32(weight)
