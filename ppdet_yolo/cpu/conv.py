"""Convolution of NHWC arrays by OIHW weights, forward and backward, in the cheapest of four ways.

Each way takes the weights when it is built, and lays them out when its products first want them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ppdet_yolo.cpu import depthwise, windows, winograd
from ppdet_yolo.cpu.matmul import matmul, pack
from ppdet_yolo.cpu.tensors import aligned
from ppdet_yolo.cpu.threads import THREADS

_CHUNK_FLOATS = 2 << 20  # images are taken a few at a time, so that their scratch stays in cache


class Geometry(NamedTuple):
    size: int
    stride: int
    pad: int
    groups: int

    @property
    def window(self) -> tuple[int, int, int]:
        return self.size, self.stride, self.pad

    @property
    def pointwise(self) -> bool:
        return self.window == (1, 1, 0)

    def out_length(self, length: int) -> int:
        return (length + 2 * self.pad - self.size) // self.stride + 1


def _as_matrix(images: np.ndarray) -> np.ndarray:
    return images.reshape(1, -1, images.shape[3])


def _transposed(stack: np.ndarray) -> np.ndarray:
    return stack.transpose(0, 2, 1)


def _swapped(stack: np.ndarray) -> np.ndarray:
    """As `_transposed`, but a copy."""
    count, rows, columns = stack.shape
    copy = aligned(count, columns, rows)
    windows.swap_last_axes(stack, copy)
    return copy


def _chunks(count: int, floats_per_image: int, weight_floats: int) -> Iterator[slice]:
    # Every chunk reads all the weights again, so large weights call for large chunks.
    step = max(1, max(_CHUNK_FLOATS, 4 * weight_floats) // floats_per_image)
    return (slice(start, start + step) for start in range(0, count, step))


@dataclass
class Method:
    """`reused` weights serve many calls. With `rounds`, products may round to bfloat16."""

    weight: np.ndarray
    geometry: Geometry
    reused: bool = False
    rounds: bool = False

    @cached_property
    def _by_input(self) -> np.ndarray:
        """The right operand of the forward product."""
        return pack(self._laid_out()) if self.reused else self._laid_out()

    def _laid_out(self) -> np.ndarray:
        raise NotImplementedError

    def forward(self, x: np.ndarray, y: np.ndarray) -> None:
        raise NotImplementedError

    def backward(
        self, x: np.ndarray, dy: np.ndarray, dx: np.ndarray | None, dweight: np.ndarray
    ) -> None:
        raise NotImplementedError


class Patches(Method):
    """Any convolution, as a product of weights and image patches."""

    def _by_filter(self) -> np.ndarray:
        """[groups, filters of a group, taps * channels of a group]"""
        weight, groups = self.weight, self.geometry.groups
        if self.geometry.size > 1:
            weight = _swapped(weight.reshape(*weight.shape[:2], -1))
        return weight.reshape(groups, len(weight) // groups, -1)

    def _laid_out(self) -> np.ndarray:
        return _swapped(self._by_filter())

    def _by_group(self, images: np.ndarray) -> np.ndarray:
        groups = self.geometry.groups
        return images.reshape(-1, groups, images.shape[3] // groups).transpose(1, 0, 2)

    def _patches(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """[groups, output pixels, taps * channels of a group]"""
        if self.geometry.pointwise:
            return self._by_group(x)
        groups, length = self.geometry.groups, self.weight[0].size
        patches = aligned(groups, *y.shape[:3], length)
        for group, part in enumerate(np.split(x, groups, axis=3) if groups > 1 else [x]):
            windows.to_patches(np.ascontiguousarray(part), patches[group], *self.geometry.window)
        return patches.reshape(groups, -1, length)

    def _chunks(self, x: np.ndarray, y: np.ndarray) -> Iterator[slice]:
        floats = y.shape[1] * y.shape[2] * x.shape[3] * self.geometry.size**2
        return _chunks(len(y), floats, self.weight.size)

    def forward(self, x: np.ndarray, y: np.ndarray) -> None:
        if self.geometry == (1, 1, 0, 1):  # most layers of a small network, where each call counts
            return matmul(_as_matrix(x), self._by_input, _as_matrix(y), False, self.rounds)
        for some in self._chunks(x, y):
            patches = self._patches(x[some], y[some])
            matmul(patches, self._by_input, self._by_group(y[some]), False, self.rounds)

    def backward(
        self, x: np.ndarray, dy: np.ndarray, dx: np.ndarray | None, dweight: np.ndarray
    ) -> None:
        weight, one_tap = self._by_filter(), self.geometry.size == 1
        dtaps = dweight.reshape(weight.shape) if one_tap else aligned(*weight.shape)
        for some in self._chunks(x, dy):
            grad, patches = self._by_group(dy[some]), self._patches(x[some], dy[some])
            matmul(_transposed(grad), patches, dtaps, some.start > 0, self.rounds)
            if dx is not None and self.geometry.pointwise:
                matmul(grad, weight, self._by_group(dx[some]), False, self.rounds)
            elif dx is not None:
                matmul(grad, weight, patches, False, self.rounds)
                shape = len(weight), -1, *dy.shape[1:3], weight.shape[2]
                self._fold(patches.reshape(shape), dx[some])
        if not one_tap:
            filters, depth = dweight.shape[:2]
            by_tap = dtaps.reshape(filters, -1, depth)
            windows.swap_last_axes(by_tap, dweight.reshape(filters, depth, -1))

    def _fold(self, patches: np.ndarray, dx: np.ndarray) -> None:
        for group, part in enumerate(np.split(dx, len(patches), axis=3)):
            packed = part if part.flags.c_contiguous else aligned(*part.shape)
            windows.from_patches(patches[group], packed, *self.geometry.window)
            if packed is not part:
                part[...] = packed


def _for_each(matrix: np.ndarray, stack: np.ndarray, out: np.ndarray) -> None:
    """out[i] = matrix @ stack[i]"""
    matmul(np.broadcast_to(matrix, (len(stack), *matrix.shape)), stack, out)


class Winograd(Method):
    """A dense 3x3 convolution at stride 1."""

    @staticmethod
    def _transformed(taps: np.ndarray) -> np.ndarray:
        """[36, M, N] from [M, 9, N]"""
        weight = aligned(36, len(taps), taps.shape[2])
        _for_each(winograd.WEIGHT_TRANSFORM, taps, weight.transpose(1, 0, 2))
        return weight

    def _laid_out(self) -> np.ndarray:
        filters, depth = self.weight.shape[:2]
        taps = _swapped(self.weight.reshape(1, filters, -1)).reshape(depth, 9, filters)
        return self._transformed(taps)

    @staticmethod
    def tile_count(shape: tuple[int, ...]) -> int:
        return shape[0] * -(-shape[1] // 4) * -(-shape[2] // 4)

    def _blank_tiles(self, image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The whole array, and its 36 matrices."""
        count = self.tile_count(image.shape)
        # An odd count of rows keeps a tile's 36 pieces from competing for one cache set.
        tiles = aligned(36, count | 1, image.shape[3])
        return tiles, tiles[:, :count]

    def _chunks(self, x: np.ndarray) -> Iterator[slice]:
        floats = 36 * self.tile_count(x[:1].shape) * sum(self.weight.shape[:2])
        return _chunks(len(x), floats, 4 * self.weight.size)

    def forward(self, x: np.ndarray, y: np.ndarray) -> None:
        for some in self._chunks(x):
            (inputs, left), (outputs, result) = map(self._blank_tiles, (x[some], y[some]))
            winograd.to_tiles(x[some], inputs, True)
            # Rounding here would be magnified in the activations that later layers build on.
            matmul(left, self._by_input, result)
            winograd.from_tiles(outputs, y[some], False, 0)

    def backward(
        self, x: np.ndarray, dy: np.ndarray, dx: np.ndarray | None, dweight: np.ndarray
    ) -> None:
        filters, depth = self.weight.shape[:2]
        taps = _swapped(self.weight.reshape(filters, depth, 9))
        weight, dtransformed = self._transformed(taps), aligned(36, filters, depth)
        for some in self._chunks(x):
            (inputs, values), (outputs, grad) = map(self._blank_tiles, (x[some], dy[some]))
            winograd.to_tiles(x[some], inputs, True)
            winograd.to_tiles(dy[some], outputs, False)
            matmul(_transposed(grad), values, dtransformed, some.start > 0, self.rounds)
            if dx is not None:
                matmul(grad, weight, values, False, self.rounds)
                dx[some] = 0
                for phase in 0, 1:
                    winograd.from_tiles(inputs, dx[some], True, phase)
        _for_each(winograd.WEIGHT_TRANSFORM.T, dtransformed.transpose(1, 0, 2), taps)
        windows.swap_last_axes(taps, dweight.reshape(filters, depth, 9))


class FewFilters(Method):
    """Multiplies first and adds the shifted taps up after, where patches would dwarf the output."""

    def _by_tap(self) -> np.ndarray:
        """[1, taps * filters, channels], with the taps in reverse."""
        taps = self.weight[:, :, ::-1, ::-1].transpose(2, 3, 0, 1)
        return np.ascontiguousarray(taps).reshape(1, -1, self.weight.shape[1])

    def _laid_out(self) -> np.ndarray:
        return _swapped(self._by_tap())

    def forward(self, x: np.ndarray, y: np.ndarray) -> None:
        taps = aligned(*x.shape[:3], self.weight[:, 0].size)
        matmul(_as_matrix(x), self._by_input, _as_matrix(taps))
        windows.from_patches(taps, y, *self.geometry.window)

    def backward(
        self, x: np.ndarray, dy: np.ndarray, dx: np.ndarray | None, dweight: np.ndarray
    ) -> None:
        weight, size = self._by_tap(), self.geometry.size
        taps, dtaps = aligned(*x.shape[:3], weight.shape[1]), aligned(*weight.shape)
        windows.to_patches(dy, taps, *self.geometry.window)
        matmul(_transposed(_as_matrix(taps)), _as_matrix(x), dtaps)
        dweight[:, :, ::-1, ::-1] = dtaps.reshape(size, size, len(dweight), -1).transpose(
            2, 3, 0, 1
        )
        if dx is not None:
            matmul(_as_matrix(taps), weight, _as_matrix(dx))


class Depthwise(Method):
    """One filter per channel."""

    @cached_property
    def _taps(self) -> np.ndarray:
        return _swapped(self.weight.reshape(1, len(self.weight), -1))[0]

    def forward(self, x: np.ndarray, y: np.ndarray) -> None:
        size, stride, pad = self.geometry.window
        depthwise.correlate(x, self._taps, y, depthwise.rings(y, size, stride), stride, pad, 1)

    def backward(
        self, x: np.ndarray, dy: np.ndarray, dx: np.ndarray | None, dweight: np.ndarray
    ) -> None:
        (size, stride, pad), dtaps = self.geometry.window, aligned(THREADS, *self._taps.shape)
        depthwise.tap_grads(x, dy, dtaps, depthwise.rings(dy, size, stride), stride, pad)
        if dx is not None:
            turned, rings = self._taps[::-1].copy(), depthwise.rings(dx, size, 1)
            depthwise.correlate(dy, turned, dx, rings, 1, size - 1 - pad, stride)
        dweight.reshape(len(dweight), -1)[...] = dtaps.sum(0).T


def cheapest(
    shape: tuple[int, ...], weight: np.ndarray, geometry: Geometry, reused: bool
) -> type[Method]:
    """The way to convolve an input of this shape. `reused` weights are laid out only once."""
    filters, depth = weight.shape[:2]
    if depth == 1 and filters == geometry.groups:
        return Depthwise
    size = geometry.size
    if size > 1 and geometry == (size, 1, (size - 1) / 2, 1) and 16 * filters <= depth:
        return FewFilters
    if geometry == (3, 1, 1, 1) and depth >= 16:
        # Moving the transformed weights through memory costs as much as this many more tiles.
        overhead, tiles = 16 if reused else 48, Winograd.tile_count(shape)
        if 4 * (tiles + overhead) < shape[0] * shape[1] * shape[2]:
            return Winograd
    return Patches
