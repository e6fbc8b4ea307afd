"""Ops that change the form of the boxes, and leave the image alone."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ppdet_yolo.config.registry import register
from ppdet_yolo.config.schema import Positive
from ppdet_yolo.data.transforms.op import BatchOp, Op, Rng, Sample, per_box


def padded(values: np.ndarray, length: int) -> np.ndarray:
    out = np.zeros((length, *values.shape[1:]), values.dtype)
    out[: len(values)] = values
    return out


@register
@dataclass
class NormalizeBox(Op):
    def apply(self, sample: Sample, rng: Rng) -> Sample:
        height, width, _ = sample["image"].shape
        sample["gt_bbox"] = (sample["gt_bbox"] / ((width, height) * 2)).astype(np.float32)
        return sample


@register
@dataclass
class BboxXYXY2XYWH(Op):
    """To centre, width and height."""

    def apply(self, sample: Sample, rng: Rng) -> Sample:
        start = sample["gt_bbox"][:, :2]
        size = sample["gt_bbox"][:, 2:] - start
        sample["gt_bbox"] = np.hstack([start + size / 2, size])
        return sample


@register
@dataclass
class PadBox(BatchOp):
    """Pads with zeros to `num_max_boxes`, or to the batch's densest image: no box is dropped."""

    num_max_boxes: Positive = 50

    def apply_all(self, samples: list[Any], rng: Rng) -> None:
        length = max(self.num_max_boxes, *(len(sample["gt_bbox"]) for sample in samples))
        for sample in samples:
            for key, values in per_box(sample).items():
                sample[key] = padded(values if key == "gt_bbox" else values.ravel(), length)


@register
@dataclass
class PadGT(BatchOp):
    """Pads with zeros to the batch's densest image. `pad_gt_mask` [M, 1] is 1 for each real box."""

    return_gt_mask: bool = True

    def apply_all(self, samples: list[Any], rng: Rng) -> None:
        length = max(1, *(len(sample["gt_bbox"]) for sample in samples))
        for sample in samples:
            if self.return_gt_mask:
                sample["pad_gt_mask"] = np.ones((len(sample["gt_bbox"]), 1), np.float32)
            sample.update({key: padded(values, length) for key, values in per_box(sample).items()})
