"""Mixup, which blends two samples. Given a single sample, it passes it on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from ppdet_yolo.config.registry import Config, register
from ppdet_yolo.config.schema import AboveZero
from ppdet_yolo.data.transforms.canvas import canvas_of
from ppdet_yolo.data.transforms.op import Op, Rng, Sample, per_box


def joined(samples: Sequence[Any], image: np.ndarray) -> Any:
    """The first sample, with this image and everyone's boxes."""
    fields = {key: np.concatenate([s[key] for s in samples]) for key in per_box(samples[0])}
    return {**samples[0], **fields, "image": image}


def pixels_of(sample: Sample) -> np.ndarray:
    return canvas_of(sample["image"]).render()


def blend(first: Sample, second: Sample, weight: float) -> Sample:
    """Top left corners together, on a field that holds both. Each box scores its image's weight."""
    pictures = pixels_of(first), pixels_of(second)
    height, width, _ = np.maximum(pictures[0].shape, pictures[1].shape).tolist()
    a, b = (
        cv2.copyMakeBorder(p, 0, height - len(p), 0, width - p.shape[1], cv2.BORDER_CONSTANT)
        for p in pictures
    )
    for sample, share in (first, weight), (second, 1 - weight):
        if "gt_class" in sample:
            sample["gt_score"] = np.full(sample["gt_class"].shape, share, np.float32)
    # The shift makes rounding truncate, as PaddleDetection's cast does.
    return joined(
        [first, second], cv2.addWeighted(a, weight, b, 1 - weight, -0.499, dtype=cv2.CV_8U)
    )


@register
@dataclass
class Mixup(Op):
    alpha: AboveZero = 1.5
    beta: AboveZero = 1.5

    def partners(self, reader: Config, position: float, passes: int) -> int:
        return 1 if position < (reader.get("mixup_epoch", -1) or np.inf) else 0

    def run(self, data: Any, rng: Rng) -> Any:
        if not isinstance(data, Sequence):
            return data
        first, second = data
        return blend(first, second, rng.beta(self.alpha, self.beta))
