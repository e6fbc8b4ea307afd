"""Mosaic, which lays four samples side by side. Given a single sample, it passes it on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from ppdet_yolo.config.registry import Config, register
from ppdet_yolo.config.schema import AboveZero, Fraction
from ppdet_yolo.data.tiles import GREY
from ppdet_yolo.data.transforms.geometry import Size, height_and_width
from ppdet_yolo.data.transforms.mixup import blend, joined, pixels_of
from ppdet_yolo.data.transforms.op import Op, Rng, Sample, keep_visible, move_boxes

_QUARTERS = np.array([(0, 0), (1, 0), (0, 1), (1, 1)])
_LEAST_SHRINK = 0.4  # an object that is still too large for its quarter is cut


def _mapped(xyxy: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """The boxes around these under a [2, 3] affine map."""
    points = xyxy[:, [[0, 1], [2, 1], [2, 3], [0, 3]]] @ matrix[:, :2].T + matrix[:, 2]
    return np.hstack([points.min(1), points.max(1)])


def _paste(sample: Sample, matrix: np.ndarray, field: np.ndarray) -> None:
    """Draw the image on `field` under an affine map, and drop the boxes left mostly outside."""
    pixels, (height, width, _) = pixels_of(sample).astype(field.dtype, copy=False), field.shape
    extent = _mapped(np.array([[0, 0, *pixels.shape[1::-1]]]), matrix)[0]
    left, top, right, bottom = np.rint(extent).clip(0, (width, height) * 2).astype(int).tolist()
    if left < right and top < bottom:
        on_centres = matrix.copy()  # OpenCV's coordinates name pixel centres, and ours corners
        on_centres[:, 2] += (matrix[:, :2].sum(1) - 1) / 2 - (left, top)
        is_upright = not (matrix[0, 1] or matrix[1, 0])
        border = cv2.BORDER_REPLICATE if is_upright else cv2.BORDER_TRANSPARENT
        window = field[top:bottom, left:right]
        cv2.warpAffine(pixels, on_centres, window.shape[1::-1], window, borderMode=border)
    sample["image"], sample["gt_bbox"] = field, _mapped(sample["gt_bbox"], matrix)
    keep_visible(sample, (width, height))


def _span(xyxy: Any, linear: np.ndarray) -> np.ndarray:
    """The two corners of the box around this one, under a [2, 2] map."""
    return _mapped(np.array([xyxy]), np.column_stack([linear, (0, 0)])).reshape(2, 2)


def _first_box(sample: Sample, linear: np.ndarray, rng: Rng) -> np.ndarray:
    """Its `_span`. In an image with no box, any point serves."""
    if len(sample["gt_bbox"]):
        return _span(sample["gt_bbox"][0], linear)
    return _span(np.tile(rng.random(2) * sample["image"].shape[1::-1], 2), linear)


def _showing_first_box(
    sample: Sample, linear: np.ndarray, size: np.ndarray, rng: Rng
) -> np.ndarray:
    """A [2, 3] map that puts that box anywhere in a window of this size, and covers all it can."""
    box = _first_box(sample, linear, rng)
    shrink = np.clip((size / (box[1] - box[0]).clip(min=1)).min(), _LEAST_SHRINK, 1)
    low, high = box * shrink
    shift = (size - (high - low)) * rng.random(2) - low
    start, end = _span((0, 0, *sample["image"].shape[1::-1]), linear * shrink)
    limits = np.sort([-start, size - end], 0)
    return np.column_stack([linear * shrink, shift.clip(*limits)])


@register
@dataclass
class Mosaic(Op):
    """Four images around a random point, under a random affine map, at the size `input_dim`.

    Each image is first fitted to `input_dim`: stretched, unless `keep_ratio`. With `enable_mixup`,
    a fifth is blended in. The reader supplies the images until its `mosaic_epoch`, and the fifth
    only after `mixup_after` passes over the data.

    With `on_objects`, each image has a map of its own, and its quarter shows its first box.
    """

    __ignored__ = ("remove_outside_box",)

    prob: Fraction = 1.0
    input_dim: Size = (640, 640)
    degrees: tuple[float, float] = (-10, 10)
    translate: tuple[float, float] = (-0.1, 0.1)
    scale: tuple[AboveZero, AboveZero] = (0.1, 2)
    shear: tuple[float, float] = (-2, 2)
    enable_mixup: bool = True
    mixup_prob: Fraction = 1.0
    mixup_scale: tuple[AboveZero, AboveZero] = (0.5, 1.5)
    keep_ratio: bool = True
    on_objects: bool = False

    @staticmethod
    def for_size(arguments: Config, size: list[int]) -> Config:
        return {"input_dim": size}

    def partners(self, reader: Config, position: float, passes: int) -> int:
        if position >= (reader.get("mosaic_epoch", -1) or np.inf):
            return 0
        return 4 if self.enable_mixup and passes >= reader.get("mixup_after", 0) else 3

    def _fit(self, sample: Sample, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The (x, y) factors that fit the image to `size`, and its size then."""
        before = np.array(sample["image"].shape[1::-1])
        after = before * (size / before).min() if self.keep_ratio else size
        return after / before, after

    def _warp(self, rng: Rng) -> np.ndarray:
        """A [2, 2] turn, zoom and shear."""
        shear_x, shear_y = np.tan(np.radians(rng.uniform(*self.shear, 2)))
        turn = cv2.getRotationMatrix2D((0, 0), rng.uniform(*self.degrees), rng.uniform(*self.scale))
        return [[1, shear_x], [shear_y, 1]] @ turn[:, :2]

    def _paste_corners(self, tiles: Sequence[Sample], field: np.ndarray, rng: Rng) -> None:
        size, linear = np.array(field.shape[1::-1]), self._warp(rng)
        focus, target = rng.uniform(0.5, 1.5, 2), 0.5 + rng.uniform(*self.translate, 2)
        middle = target * size + linear @ ((1 - focus) * size)  # where the four images meet
        for tile, corner in zip(tiles, _QUARTERS - 1, strict=False):
            scale, extent = self._fit(tile, size)
            _paste(
                tile, np.column_stack([linear * scale, middle + linear @ (corner * extent)]), field
            )

    def _paste_objects(self, tiles: Sequence[Sample], field: np.ndarray, rng: Rng) -> None:
        size = np.array(field.shape[1::-1])
        linears = [self._warp(rng) * self._fit(tile, size)[0] for tile in tiles]
        # The first quarter grows to hold its object, so that large ones are seen at their size.
        low, high = _first_box(tiles[0], linears[0], rng)
        room = np.maximum((0.5 + rng.uniform(*self.translate, 2)) * size, high - low).clip(0, size)
        first = rng.integers(2, size=2)
        middle = np.ceil(np.where(first, size - room, room)).astype(int)
        for tile, linear, quarter in zip(tiles, linears, _QUARTERS ^ first, strict=False):
            start, end = np.where(quarter, middle, 0), np.where(quarter, size, middle)
            window = field[start[1] : end[1], start[0] : end[0]]
            _paste(tile, _showing_first_box(tile, linear, end - start, rng), window)
            move_boxes(tile, 1, start)

    def run(self, data: Any, rng: Rng) -> Any:
        if not isinstance(data, Sequence):
            return data
        if rng.random() >= self.prob:
            return data[0]
        height, width = height_and_width(self.input_dim)
        size = np.array([width, height])
        kind = np.result_type(*(pixels_of(sample) for sample in data))
        field = np.full((height, width, 3), GREY, kind)
        (self._paste_objects if self.on_objects else self._paste_corners)(data[:4], field, rng)
        sample = joined(data[:4], field)
        if self.enable_mixup and len(data) > 4 and rng.random() < self.mixup_prob:
            extra, zoom = data[4], rng.uniform(*self.mixup_scale)
            shift, scale = (1 - zoom) * size * rng.random(2), zoom * self._fit(extra, size)[0]
            _paste(extra, np.column_stack([np.diag(scale), shift]), np.full_like(field, GREY))
            sample = blend(sample, extra, 0.5)
        sample["h"], sample["w"] = height, width
        sample["im_shape"] = np.array([height, width], np.float32)
        return sample
