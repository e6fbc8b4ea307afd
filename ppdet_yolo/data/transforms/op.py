"""What a sample holds, and how an op is called."""

from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np

from ppdet_yolo import boxes
from ppdet_yolo.data.transforms.canvas import Canvas

Rng = np.random.Generator
PER_BOX = ("gt_bbox", "gt_class", "gt_score", "is_crowd", "difficult", "pad_gt_mask")
_MIN_VISIBLE_SHARE, _MIN_SIDE = 0.25, 2


class Sample(TypedDict, total=False):
    im_file: str
    checked_size: tuple[int, int]  # the (width, height) that the boxes were made for
    window: np.ndarray  # a square xyxy for Decode to cut out, and to give at the side `tile`
    tile: int
    remarks: list[str]  # if a caller gives this, Decode adds what a user should know of the file
    size_share: float  # of its size that BatchRandomResize should give, early in a run
    im_id: np.ndarray  # [1]
    image: Any  # RGB [H, W, 3], and [3, H, W] after Permute. Between our own ops, a Canvas.
    h: int
    w: int
    im_shape: np.ndarray  # (height, width) after resizing
    scale_factor: np.ndarray  # (y, x), from the original image
    pad_offset: np.ndarray  # (y, x) of the picture in its padding, after LetterBox
    gt_bbox: np.ndarray  # float32 [N, 4], xyxy in pixels until NormalizeBox and BboxXYXY2XYWH
    gt_class: np.ndarray  # int32 [N, 1], and [M] after PadBox, as are the fields below
    gt_score: np.ndarray
    is_crowd: np.ndarray
    difficult: np.ndarray


def per_box(sample: Any) -> dict[str, np.ndarray]:
    return {key: sample[key] for key in PER_BOX if key in sample}


def keep_boxes(sample: Any, chosen: np.ndarray) -> None:
    sample.update({key: values[chosen] for key, values in per_box(sample).items()})


def move_boxes(sample: Sample, scale: Any, shift: Any, size: Any = None) -> None:
    """box * scale + shift, clipped to `size`. Each argument is (x, y)."""
    if "gt_bbox" in sample:
        moved = sample["gt_bbox"].reshape(-1, 2) * scale + shift
        moved = moved if size is None else moved.clip(0, size)
        sample["gt_bbox"] = moved.reshape(-1, 4).astype(np.float32)


def keep_visible(sample: Sample, size: Any) -> None:
    """Clip the boxes to an image of this (width, height), and drop those left mostly outside."""
    whole = boxes.area(boxes.corners(sample["gt_bbox"]))
    move_boxes(sample, 1, 0, size)
    seen = sample["gt_bbox"][:, 2:] - sample["gt_bbox"][:, :2]
    intact = seen.prod(1) > 0.99 * whole
    keep_boxes(
        sample, (seen.prod(1) > _MIN_VISIBLE_SHARE * whole) & (intact | (seen.min(1) >= _MIN_SIDE))
    )


def rendered(data: Any) -> Any:
    """A sample or a list of them, with plain arrays that other people's ops may write to."""
    for sample in data if isinstance(data, Sequence) else [data]:
        image = sample.get("image")
        image = image.render() if isinstance(image, Canvas) else image
        if isinstance(image, np.ndarray):
            sample["image"] = image if image.flags.writeable else image.copy()
    return data


class Op:
    """Subclasses define `apply` for one sample, or `run` for a sample or a list of them.

    An op may also have:
    - `for_size(arguments, [height, width])`, a static method that gives the arguments for an `image_size`;
    - `facts()`, what it does to an image, for an export's description;
    - `partners(reader_section, position, passes)`, how many more images it wants;
    - `__from_head__`, the arguments that follow the head's `target_settings`.
    """

    def apply(self, sample: Sample, rng: Rng) -> Sample:
        raise NotImplementedError

    def run(self, data: Any, rng: Rng) -> Any:
        if isinstance(data, Sequence):
            return [self.apply(sample, rng) for sample in data]
        return self.apply(data, rng)

    def __call__(self, data: Any, context: Any = None) -> Any:
        # PaddleDetection's workers reseed only the global generator, so ours must follow it.
        return rendered(self.run(data, np.random.default_rng(np.random.randint(2**31, size=2))))


class BatchOp(Op):
    """An op that needs the whole list at once."""

    def apply_all(self, samples: list[Any], rng: Rng) -> None:
        raise NotImplementedError

    def run(self, data: Any, rng: Rng) -> Any:
        self.apply_all(list(data) if isinstance(data, Sequence) else [data], rng)
        return data
