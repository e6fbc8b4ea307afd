"""The reader's last ops, which turn boxes into what each detector's loss compares with."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppdet_yolo.boxes import size_iou
from ppdet_yolo.config.registry import agreed, built, register
from ppdet_yolo.config.schema import Positive
from ppdet_yolo.data.transforms.op import PER_BOX, BatchOp, Rng
from ppdet_yolo.errors import InputError


def _last_of_each(slots: np.ndarray) -> np.ndarray:
    return len(slots) - 1 - np.unique(slots[::-1], return_index=True)[1]


def _check_labels(labels: np.ndarray, num_classes: int) -> None:
    if labels.size and not 0 <= labels.min() <= labels.max() < num_classes:
        raise ValueError(f"a box has class {labels.max()}, but num_classes is {num_classes}")


def _grid(samples: list[Any], stride: int) -> tuple[int, int]:
    _, height, width = samples[0]["image"].shape
    if height % stride or width % stride:
        raise ValueError(f"the image's size, {height}x{width}, must be a multiple of {stride}")
    return height // stride, width // stride


@register
@dataclass
class Gt2YoloTarget(BatchOp):
    """Adds `target0`, `target1`...: float32 [A, 6 + C, H / stride, W / stride], coarsest first.

    It takes CHW images and normalised centre-size boxes. docs/models.md lists the channels. With
    `neighbours`, the two cells nearest a box's own also learn it, where they are free; the loss
    then needs a `scale_x_y` of 2.
    """

    __shared__ = ("num_classes",)
    __from_head__ = ("anchors", "anchor_masks", "downsample_ratios", "scale_x_y")

    anchors: Sequence[tuple[float, float]]
    anchor_masks: Sequence[Sequence[int]]
    downsample_ratios: Sequence[Positive]
    num_classes: int = 80
    iou_thresh: float = 1.0
    neighbours: bool = False
    scale_x_y: Sequence[float] = (2,)

    def __post_init__(self) -> None:
        if self.neighbours and min(self.scale_x_y) < 2:
            raise InputError(
                "Gt2YoloTarget.neighbours needs the loss's scale_x_y to be 2, to reach them."
            )

    def apply_all(self, samples: list[Any], rng: Rng) -> None:
        images = np.repeat(np.arange(len(samples)), [len(s["gt_bbox"]) for s in samples])
        xywh = np.concatenate([s["gt_bbox"] for s in samples]).astype(np.float64)
        labels = np.concatenate([s.pop("gt_class").ravel() for s in samples])
        scores = np.concatenate(
            [s.pop("gt_score", np.ones(len(s["gt_bbox"]))).ravel() for s in samples]
        )
        real = (xywh[:, 2] > 0) & (xywh[:, 3] > 0) & (scores > 0)
        images, xywh, labels, scores = images[real], xywh[real], labels[real], scores[real]
        _check_labels(labels, self.num_classes)
        if xywh.size and xywh.max() > 2:
            raise ValueError("boxes must be normalised first, by NormalizeBox and BboxXYXY2XYWH")

        anchors, sizes = np.array(self.anchors, float), xywh[:, 2:] * _grid(samples, 1)[::-1]
        overlap = size_iou(sizes, anchors)
        is_best = overlap.argmax(1)[:, None] == np.arange(len(anchors))
        levels = zip(self.anchor_masks, self.downsample_ratios, strict=True)
        for level, (mask, stride) in enumerate(levels):
            mask, grid = list(mask), _grid(samples, stride)
            centres = xywh[:, :2] * grid[::-1]
            box, anchor, cell, insists = self._claims(
                centres, overlap[:, mask], is_best[:, mask], grid
            )
            where = images[box], anchor, cell[:, 1], cell[:, 0]
            slots = np.ravel_multi_index(where, (len(samples), len(mask), *grid))
            granted = insists.copy()
            granted[np.unique(slots, return_index=True)[1]] = True

            target = np.zeros((len(samples), len(mask), 6 + self.num_classes, *grid), np.float32)
            by_slot = target.transpose(0, 1, 3, 4, 2)
            by_slot[(*(axis[granted] for axis in where), 6 + labels[box[granted]])] = 1
            log_size = np.log(sizes[box] / anchors[mask][anchor])
            rows = np.column_stack(
                [centres[box] - cell, log_size, 2 - xywh[box, 2:].prod(1), scores[box]]
            )
            final = np.flatnonzero(granted)[_last_of_each(slots[granted])]
            by_slot[(*(axis[final] for axis in where), slice(6))] = rows[final]
            for sample, own in zip(samples, target, strict=True):
                sample[f"target{level}"] = own

    def _claims(
        self, centres: np.ndarray, overlap: np.ndarray, is_best: np.ndarray, grid: tuple[int, int]
    ) -> tuple[np.ndarray, ...]:
        """Each claim's box, anchor and (x, y) cell, in order, and whether it takes a filled slot."""
        box, anchor = np.nonzero(is_best | (overlap > self.iou_thresh))
        limit = np.array(grid[::-1]) - 1
        cell = centres[box].astype(int).clip(0, limit)
        insists = is_best[box, anchor]
        if not self.neighbours:
            return box, anchor, cell, insists
        towards = np.where(centres[box] - cell < 0.5, -1, 1)
        beside = np.concatenate([cell + towards * (1, 0), cell + towards * (0, 1)])
        source = np.tile(np.arange(len(box)), 2)
        nearest_first = np.argsort(
            np.abs(centres[box[source]] - beside - 0.5).sum(1), kind="stable"
        )
        extra = nearest_first[((beside >= 0) & (beside <= limit)).all(1)[nearest_first]]
        claim = np.concatenate([np.arange(len(box)), source[extra]])
        insists = np.concatenate([insists, np.zeros(len(extra), bool)])
        return box[claim], anchor[claim], np.concatenate([cell, beside[extra]]), insists


@register
@dataclass
class CentreCellMatcher:
    """YOLOv1's assignment: a box's one positive is the cell that holds its centre."""

    stride: Positive | None = None  # the head's, or else 32

    def __call__(
        self,
        boxes: Sequence[np.ndarray],
        labels: Sequence[np.ndarray],
        grid: tuple[int, int],
        num_classes: int,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Objectness [B, H * W, 1], one-hot classes [B, H * W, C] and boxes [B, H * W, 4], from
        each image's pixel xyxy boxes. In a shared cell the later box stays."""
        height, width = grid
        objectness, classes, targets = (
            np.zeros((len(boxes), height * width, depth), np.float32)
            for depth in (1, num_classes, 4)
        )
        for image, (box, label) in enumerate(zip(boxes, labels, strict=True)):
            box, label = np.reshape(box, (-1, 4)), np.ravel(label).astype(int)
            usable = (box[:, 2:] - box[:, :2] >= 1).all(1)
            box, label = box[usable], label[usable]
            _check_labels(label, num_classes)
            centres = (box[:, :2] + box[:, 2:]) / (2 * (self.stride or 32))
            cells = centres.astype(int).clip(0, (width - 1, height - 1)) @ (1, width)
            last = _last_of_each(cells)
            objectness[image, cells[last]] = 1
            classes[image, cells[last], label[last]] = 1
            targets[image, cells[last]] = box[last]
        return objectness, classes, targets


@register
@dataclass
class Gt2YoloV1Target(BatchOp):
    """Replaces pixel xyxy boxes with the matcher's `target_obj`, `target_cls` and `target_box`."""

    __shared__ = ("num_classes",)
    __inject__ = ("matcher",)
    __from_head__ = ("stride",)

    num_classes: int = 80
    matcher: Any = "CentreCellMatcher"
    stride: Positive | None = None

    def __post_init__(self) -> None:
        self.matcher = built(self.matcher)
        self.matcher.stride = agreed("The matcher's stride", self.matcher.stride, self.stride) or 32

    def apply_all(self, samples: list[Any], rng: Rng) -> None:
        boxes, labels = ([sample[key] for sample in samples] for key in ("gt_bbox", "gt_class"))
        targets = self.matcher(boxes, labels, _grid(samples, self.matcher.stride), self.num_classes)
        for sample, *own in zip(samples, *targets, strict=True):
            for key in PER_BOX:
                sample.pop(key, None)
            sample.update(zip(("target_obj", "target_cls", "target_box"), own, strict=True))
