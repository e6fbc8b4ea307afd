"""Paddle's CPU tensors as NumPy arrays, without a copy."""

import ctypes
import math

import numpy as np

from ppdet_yolo.host import paddle

_LINE = 64
_HOST = paddle.CPUPlace()


class _Memory:
    """Holds the tensor for as long as an array points into it."""

    __slots__ = ("__array_interface__", "tensor")

    def __init__(self, tensor: paddle.Tensor, shape: tuple[int, ...]) -> None:
        self.tensor = tensor
        self.__array_interface__ = {
            "data": (tensor.data_ptr(), False),
            "shape": shape,
            "typestr": "<f4",
            "version": 3,
        }


def view(tensor: paddle.Tensor) -> np.ndarray:
    """A writable view of a float32 tensor. A strided tensor is packed into a copy first."""
    if tensor.dtype != paddle.float32 or not tensor.place.is_cpu_place():
        raise TypeError(
            f"The tuned CPU path takes float32 CPU tensors, not {tensor.dtype} on {tensor.place}. "
            "Set PPDET_YOLO_TUNED=0 to use Paddle's own kernels."
        )
    if not tensor.is_contiguous():
        tensor = tensor.detach().contiguous()
    return np.asarray(_Memory(tensor, tuple(tensor.shape)))


def blank(*shape: int) -> tuple[paddle.Tensor, np.ndarray]:
    """An uninitialised float32 tensor, and its view."""
    tensor = paddle._C_ops.empty(shape, paddle.float32, _HOST)  # the public one is 5 times slower
    return tensor, np.asarray(_Memory(tensor, shape))


def aligned(*shape: int) -> np.ndarray:
    """An uninitialised float32 array that starts on a cache line, which NumPy's own do not."""
    memory = np.empty(math.prod(shape) * 4 + _LINE, np.uint8)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(memory.data)) % _LINE
    return np.ndarray(shape, np.float32, memory, start)
