"""Muon's step (Jordan et al., 2024): momentum, made orthogonal, so that every direction learns alike."""

import math
from typing import Any

import numpy as np
import paddle
from paddle import nn

from ppdet_yolo.cpu.tensors import aligned

_QUINTIC, _ITERATIONS = (3.4445, -4.775, 2.0315), 4


def matrix_shapes(model: nn.Layer) -> dict[int, tuple[int, int]]:
    """By the weight's id, for each dense convolution inside the network. Those that give outputs
    have a bias. Sides that are multiples of 8 lie in the flat tensor without padding."""
    shapes = {
        id(layer.weight): (layer.weight.shape[0], math.prod(layer.weight.shape[1:]))
        for layer in model.sublayers()
        if isinstance(layer, nn.Conv2D) and layer._groups == 1 and layer.bias is None
    }
    return {
        key: shape
        for key, shape in shapes.items()
        if all(side >= 16 and side % 8 == 0 for side in shape)
    }


def _product(a: Any, b: Any) -> Any:
    if not isinstance(a, np.ndarray):
        return paddle.matmul(a, b)
    from ppdet_yolo.cpu.matmul import matmul

    out = aligned(len(a), a.shape[1], b.shape[2])
    matmul(a, np.ascontiguousarray(b), out, rounds=True)
    return out


def orthogonalised(stack: Any) -> Any:
    """Each matrix of an array or tensor [count, rows, columns], with its singular values brought
    near 1 by Newton-Schulz iterations."""
    is_tall, (a, b, c) = stack.shape[1] > stack.shape[2], _QUINTIC
    identity = (np.eye if isinstance(stack, np.ndarray) else paddle.eye)(
        min(stack.shape[1:]), dtype="float32"
    )
    for iteration in range(_ITERATIONS):
        turned = stack.transpose([0, 2, 1])
        gram = _product(turned, stack) if is_tall else _product(stack, turned)
        scale = 1.0
        if iteration == 0:
            # This bounds the largest singular value more tightly than the matrix's own norm.
            scale = ((gram * gram).sum((1, 2)).reshape([-1, 1, 1]) + 1e-36) ** -0.25
            gram = gram * scale**2
        factor = (_product(gram, gram) * c + gram * b + identity * a) * scale
        stack = _product(stack, factor) if is_tall else _product(factor, stack)
    return stack
