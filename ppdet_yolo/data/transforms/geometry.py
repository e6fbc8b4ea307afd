"""Ops that move pixels. Each draws its numbers, and a plain function moves pixels and boxes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta

from ppdet_yolo import boxes
from ppdet_yolo.config.registry import Config, register
from ppdet_yolo.config.schema import TWO, Fraction, Positive
from ppdet_yolo.data.transforms.canvas import canvas_of
from ppdet_yolo.data.transforms.op import BatchOp, Op, Rng, Sample, keep_boxes, move_boxes

Side = Annotated[int, Meta(gt=0, le=16384)]
Size = Side | Annotated[Sequence[Side], TWO]  # (height, width)
_Colour = float | tuple[float, float, float]
_Interpolation = Literal[0, 1, 2, 3, 4]  # OpenCV's nearest, linear, cubic, area and Lanczos


def height_and_width(size: Any) -> tuple[int, int]:
    return tuple(size) if isinstance(size, Sequence) else (size, size)


def place(sample: Sample, left: int, top: int, height: int, width: int, fill: _Colour) -> None:
    colour = np.broadcast_to(np.asarray(fill, float), 3)
    sample["image"] = canvas_of(sample["image"]).placed(left, top, height, width, colour)
    move_boxes(sample, 1, (left, top))


def resize(sample: Sample, size: Size, keep_ratio: bool, interpolation: int) -> None:
    canvas, target = canvas_of(sample["image"]), height_and_width(size)
    before = np.array(canvas.shape[:2])
    if keep_ratio:
        ratio = min(min(target) / before.min(), max(target) / before.max())
        target = tuple(np.rint(before * ratio).clip(min=1).astype(int).tolist())
    canvas, scale, shift = canvas.resized(*target, interpolation)
    sample["image"] = canvas.recoloured(np.eye(3))  # it is float32 from here on
    move_boxes(sample, scale, shift, target[::-1])
    sample["im_shape"] = np.array(target, np.float32)
    sample["scale_factor"] = (sample.get("scale_factor", 1) * (target / before)).astype(np.float32)


def _resize_facts(size: Size, how: str, interpolation: int) -> Config:
    height, width = height_and_width(size)
    return {"height": height, "width": width, "resize": how, "interpolation": interpolation}


@register
@dataclass
class RandomExpand(Op):
    """Shrinks the picture onto a field up to `ratio` times as large. `prob` is the chance of not."""

    ratio: Annotated[float, Meta(gt=1, le=16)] = 4.0
    prob: Fraction = 0.5
    fill_value: _Colour = (127.5, 127.5, 127.5)

    def apply(self, sample: Sample, rng: Rng) -> Sample:
        if rng.random() >= self.prob:
            before = np.array(sample["image"].shape[:2])
            after = (before * rng.uniform(1, self.ratio)).astype(int)
            if (after > before).all():
                top, left = rng.integers(after - before).tolist()
                height, width = after.tolist()
                place(sample, left, top, height, width, self.fill_value)
        return sample


@register
@dataclass
class RandomCrop(Op):
    """SSD's crop: a window whose IoU with some box reaches a threshold drawn from the list.

    Boxes whose centres lie in the window are kept, and there is always one.
    """

    __ignored__ = ("is_mask_crop",)

    aspect_ratio: tuple[float, float] | None = (0.5, 2.0)
    thresholds: Sequence[float] = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9)
    scaling: tuple[Fraction, Fraction] = (0.3, 1.0)
    num_attempts: Positive = 50
    allow_no_crop: bool = True
    cover_all_box: bool = False

    def _windows(self, width: int, height: int, rng: Rng) -> tuple[np.ndarray, np.ndarray]:
        """Candidate windows as xyxy, and which have an allowed shape."""
        scale = rng.uniform(*self.scaling, (self.num_attempts, 2))
        if self.aspect_ratio is not None:
            side, (narrowest, widest) = scale[:, :1], self.aspect_ratio
            low, high = np.maximum(narrowest, side**2), np.minimum(widest, side**-2.0)
            scale = side * (low + (high - low) * rng.random(low.shape)) ** [0.5, -0.5]
        size = (scale * (width, height)).astype(int).clip(1, (width, height))
        allowed = (size.max(1) <= 2 * size.min(1)) | (self.aspect_ratio is not None)
        start = (rng.random(size.shape) * ((width, height) - size)).astype(int)
        return np.hstack([start, start + size]), allowed

    def apply(self, sample: Sample, rng: Rng) -> Sample:
        true = sample.get("gt_bbox", np.empty((0, 4)))
        if not len(true):
            return sample
        choices = [*self.thresholds, None] if self.allow_no_crop else [*self.thresholds]
        rng.shuffle(choices)
        height, width, _ = sample["image"].shape
        centres = (true[:, :2] + true[:, 2:]) / 2
        for threshold in choices:
            if threshold is None:
                break
            windows, allowed = self._windows(width, height, rng)
            overlap = boxes.iou(boxes.corners(windows[:, None]), boxes.corners(true))
            inside = ((windows[:, None, :2] <= centres) & (centres < windows[:, None, 2:])).all(2)
            inside &= overlap > 0
            reached = overlap.min(1) if self.cover_all_box else overlap.max(1)
            if (fitting := np.flatnonzero(allowed & (reached >= threshold) & inside.any(1))).size:
                window = windows[fitting[0]]
                sample["image"] = canvas_of(sample["image"]).cropped(*window.tolist())
                move_boxes(sample, 1, -window[:2], window[2:] - window[:2])
                keep_boxes(sample, inside[fitting[0]])
                break
        return sample


@register
@dataclass
class RandomFlip(Op):
    prob: Fraction = 0.5

    def apply(self, sample: Sample, rng: Rng) -> Sample:
        if rng.random() < self.prob:
            sample["image"] = canvas = canvas_of(sample["image"]).mirrored()
            move_boxes(sample, (-1, 1), (canvas.width, 0))
            if "gt_bbox" in sample:
                sample["gt_bbox"] = sample["gt_bbox"][:, [2, 1, 0, 3]]
        return sample


@register
@dataclass
class Resize(Op):
    target_size: Size
    keep_ratio: bool
    interp: _Interpolation = 1

    @staticmethod
    def for_size(arguments: Config, size: list[int]) -> Config:
        return {"target_size": size}

    def facts(self) -> Config:
        return _resize_facts(self.target_size, "pad" if self.keep_ratio else "stretch", self.interp)

    def apply(self, sample: Sample, rng: Rng) -> Sample:
        resize(sample, self.target_size, self.keep_ratio, self.interp)
        return sample


@register
@dataclass
class BatchRandomResize(BatchOp):
    """Resizes a batch to one size, drawn from the list `target_size` if `random_size`."""

    target_size: Side | Sequence[Size]
    keep_ratio: bool
    interp: _Interpolation = 0
    random_size: bool = True
    random_interp: bool = False

    @staticmethod
    def for_size(arguments: Config, size: list[int]) -> Config:
        return {"target_size": size, "random_size": False}

    def apply_all(self, samples: list[Sample], rng: Rng) -> None:
        size: Any = self.target_size
        if self.random_size and isinstance(size, Sequence):
            size = size[int(rng.integers(len(size)))]
        if (share := samples[0].get("size_share", 1)) < 1:
            size = [32 * max(1, round(side * share / 32)) for side in height_and_width(size)]
        interpolation = int(rng.integers(5)) if self.random_interp else self.interp
        for sample in samples:
            resize(sample, size, self.keep_ratio, interpolation)


@register
@dataclass
class Pad(Op):
    """Pads on the right and below, to `size` or else to a multiple of `size_divisor`."""

    size: Size | None = None
    size_divisor: Positive = 32
    pad_mode: Literal[0] = 0
    fill_value: _Colour = (127.5, 127.5, 127.5)

    @staticmethod
    def for_size(arguments: Config, size: list[int]) -> Config:
        return {} if "size_divisor" in arguments else {"size": size}

    def apply(self, sample: Sample, rng: Rng) -> Sample:
        shape = sample["image"].shape[:2]
        rounded = [math.ceil(side / self.size_divisor) * self.size_divisor for side in shape]
        height, width = height_and_width(self.size or rounded)
        if height < shape[0] or width < shape[1]:
            raise ValueError(f"an image of {shape} does not fit in the size {self.size}")
        place(sample, 0, 0, height, width, self.fill_value)
        return sample


@register
@dataclass
class LetterBox(Op):
    """Fits the picture into the middle of `target_size` with its shape kept, as Darknet does."""

    target_size: Size
    interp: _Interpolation = 1
    fill_value: _Colour = (127.5, 127.5, 127.5)

    for_size = staticmethod(Resize.for_size)

    def facts(self) -> Config:
        return _resize_facts(self.target_size, "letterbox", self.interp)

    def apply(self, sample: Sample, rng: Rng) -> Sample:
        before, field = (
            np.array(sample["image"].shape[:2]),
            np.array(height_and_width(self.target_size)),
        )
        tighter = (field / before).argmin()
        size = (before * field[tighter] // before[tighter]).clip(min=1)
        resize(sample, size.tolist(), False, self.interp)
        top, left = ((field - size) // 2).tolist()
        height, width = field.tolist()
        place(sample, left, top, height, width, self.fill_value)
        sample["pad_offset"] = np.array([top, left], np.float32)
        return sample
