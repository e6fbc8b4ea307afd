"""From a network's dense boxes and scores to an image's detections, without Paddle."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ppdet_yolo.boxes import centre_distance, corners, iou
from ppdet_yolo.config.registry import register
from ppdet_yolo.config.schema import Amount, Fraction
from ppdet_yolo.errors import require

require("cv2")
import cv2  # noqa: E402

_ROWS_AT_ONCE = 64


def _suppressed(nms: Any, boxes: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The rows that are left once `nms.rescored` has lowered or zeroed each group's scores."""
    flat = np.flatnonzero(scores > nms.score_threshold)
    confidence = scores.ravel()[flat]
    limit = nms.keep_top_k if nms.keep_top_k >= 0 else len(flat)
    # A box is suppressed only by better ones, so the best candidates alone often fill the list.
    count = 8 * max(limit, 1)
    while True:
        floor = np.partition(confidence, -count)[-count] if count < len(flat) else 0
        best = np.flatnonzero(confidence >= floor)
        best = best[np.argsort(-confidence[best], kind="stable")]
        rows, labels = np.divmod(flat[best], scores.shape[1])
        candidates, left = boxes[rows], np.zeros(len(best), np.float32)
        groups = np.zeros_like(labels) if nms.class_agnostic else labels
        order = np.argsort(groups, kind="stable")
        for members in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
            members = members[: nms.nms_top_k] if nms.nms_top_k >= 0 else members
            left[members] = nms.rescored(candidates[members], confidence[best[members]])
        kept = np.argsort(-left, kind="stable")[: min(limit, np.count_nonzero(left))]
        if count >= len(flat) or (len(kept) == limit and (left[kept] >= floor).all()):
            return np.column_stack([labels[kept], left[kept], candidates[kept]]).astype(np.float32)
        count *= 4


@register
@dataclass
class MatrixNMS:
    """Wang et al. (2020): each score decays with its overlap by better boxes that are not overlapped
    themselves. Those still above `post_threshold` are kept."""

    score_threshold: Fraction = 0.05
    post_threshold: Fraction = 0.05
    nms_top_k: int = -1
    keep_top_k: int = 100
    use_gaussian: bool = False
    gaussian_sigma: Amount = 2.0
    normalized: bool = False
    background_label: int = 0
    class_agnostic: bool = False

    def __call__(self, boxes: np.ndarray, scores: np.ndarray) -> np.ndarray:
        if self.background_label >= 0:
            scores = scores * (np.arange(scores.shape[1]) != self.background_label)
        return _suppressed(self, boxes, scores)

    def above(self, threshold: float) -> "MatrixNMS":
        return replace(self, score_threshold=threshold, post_threshold=threshold)

    def rescored(self, boxes: np.ndarray, scores: np.ndarray) -> np.ndarray:
        counted = boxes if self.normalized else boxes + np.array([0, 0, 1, 1], np.float32)
        worst, scores = np.zeros(len(boxes), np.float32), scores.copy()
        for start in range(0, len(boxes), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            overlap = iou(corners(counted[rows, None]), corners(counted[: rows.stop]))
            # As in Paddle's op, the extra pixel does not join boxes that are apart.
            own, better = boxes[rows, None], boxes[: rows.stop]
            meet = ((own[..., :2] <= better[:, 2:]) & (better[:, :2] <= own[..., 2:])).all(2)
            overlap = np.tril(overlap * meet, start - 1)
            worst[rows] = overlap.max(1)
            if self.use_gaussian:
                decay = np.exp((worst[: rows.stop] ** 2 - overlap**2) * self.gaussian_sigma)
            else:
                decay = (1 - overlap) / (1 - worst[: rows.stop]).clip(min=1e-9)
            scores[rows] *= decay.min(1)
        return scores * (scores > self.post_threshold)


@register
@dataclass
class MultiClassNMS:
    """Greedy suppression within each class, or across classes with `class_agnostic`.

    `nms_top_k` bounds each class's candidates and `keep_top_k` the result; -1 lifts a bound. When
    not `normalized`, widths and heights count one pixel more. With `vote_threshold`, each kept box
    becomes the score-weighted mean of those that overlap it by that IoU and score half as much.
    With `diou_power`, overlap is IoU less that power of DIoU's distance term, as in Darknet.
    """

    __ignored__ = ("cpu", "trt", "return_index", "return_rois_num")

    score_threshold: Fraction = 0.05
    nms_top_k: int = -1
    keep_top_k: int = 100
    nms_threshold: Fraction = 0.5
    normalized: bool = True
    class_agnostic: bool = False
    vote_threshold: Fraction | None = None
    diou_power: Amount | None = None

    def __call__(self, boxes: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """[K, 6] rows of class, score and xyxy, best first, from [N, 4] boxes and [N, C] scores."""
        found = _suppressed(self, boxes, scores)
        for label in np.unique(found[:, 0]).astype(int) if self.vote_threshold is not None else ():
            rows = np.flatnonzero(found[:, 0] == label)
            for own in np.split(rows, range(_ROWS_AT_ONCE, len(rows), _ROWS_AT_ONCE)):
                found[own, 2:] = self._voted(found[own, 2:], found[own, 1], boxes, scores[:, label])
        return found

    def _voted(
        self, kept: np.ndarray, kept_scores: np.ndarray, boxes: np.ndarray, scores: np.ndarray
    ) -> np.ndarray:
        """Box voting (Gidaris and Komodakis, 2015). Who votes does not depend on the threshold."""
        voters = np.flatnonzero(scores >= kept_scores.min() / 2)
        boxes, scores = boxes[voters], scores[voters]
        near = iou(corners(kept[:, None]), corners(boxes)) >= self.vote_threshold
        weights = scores * (near & (scores >= kept_scores[:, None] / 2))
        totals = weights.sum(1, keepdims=True)
        # `@` would wake BLAS's threads, whose spinning then slows the network's.
        sums = np.einsum("kv,cv->kc", weights, np.ascontiguousarray(boxes.T))
        return np.divide(sums, totals, out=kept, where=totals > 0)

    def _distance_aware(self, boxes: np.ndarray, power: float) -> np.ndarray:
        alive = np.ones(len(boxes), bool)
        for start in range(0, len(boxes), _ROWS_AT_ONCE):
            rows = start + np.flatnonzero(alive[start : start + _ROWS_AT_ONCE])
            pair = corners(boxes[rows, None]), corners(boxes)
            suppresses = iou(*pair) - centre_distance(*pair) ** power > self.nms_threshold
            for row, victims in zip(rows, suppresses, strict=True):
                if alive[row]:
                    alive[row + 1 :] &= ~victims[row + 1 :]
        return alive

    def above(self, threshold: float) -> "MultiClassNMS":
        return replace(self, score_threshold=threshold)

    def rescored(self, boxes: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """One group's scores, best first, with 0 for the suppressed and for boxes with no area."""
        rectangles = boxes.astype(np.float64)
        rectangles[:, 2:] -= rectangles[:, :2] - (0 if self.normalized else 1)
        kept = np.flatnonzero(rectangles[:, 2:].min(1, initial=np.inf) > 0)
        if self.diou_power is not None:
            kept = kept[self._distance_aware(boxes[kept], self.diou_power)]
        elif len(kept) > 1:
            ranks = np.arange(len(kept), 0, -1, dtype=np.float32)
            kept = kept[
                np.asarray(cv2.dnn.NMSBoxes(rectangles[kept], ranks, 0, self.nms_threshold))
            ]
        left = np.zeros_like(scores)
        left[kept] = scores[kept]
        return left


def to_original_pixels(
    boxes: np.ndarray, batch: Mapping[str, np.ndarray], clip: bool
) -> np.ndarray:
    """Undo the reader's resizing and padding of a batch, for its [B, N, 4] boxes."""

    def per_corner(y_and_x: np.ndarray) -> np.ndarray:
        return np.tile(y_and_x[:, None, ::-1], 2)

    if "pad_offset" in batch:
        boxes = boxes - per_corner(batch["pad_offset"])
    boxes = boxes / per_corner(batch["scale_factor"])
    if clip:
        # Paddle's yolo_box stops at the last pixel's index, and figures compare only if this does.
        boxes = boxes.clip(0, per_corner(np.rint(batch["im_shape"] / batch["scale_factor"]) - 1))
    return boxes
