"""Picks from the head's dense outputs and targets the few values that a loss needs."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import Tensor

from ppdet_yolo import boxes
from ppdet_yolo.errors import InputError
from ppdet_yolo.modeling.sparse import as_float32, on_cpu, positive_slots
from ppdet_yolo.modeling.yolov3.grid import cell_offset, slot_box, slot_frames

_MAX_CELLS_PER_BOX = 3
_PAIRS_AT_ONCE = 1 << 22  # 16 MB for each of IoU's intermediates
_FRAME_COLUMNS = (2, 2, 2, 1)  # cell corner, anchor, cell size (all normalised), and scale_x_y


@dataclass(frozen=True)
class _Tables:
    """For every slot, in the order (image, anchor, cell): where its values lie, and its frame."""

    output_start: Tensor
    output_channels: Tensor
    iou: Tensor
    objectness: Tensor
    target_start: Tensor
    target_channels: Tensor
    frames: Tensor


@functools.lru_cache(maxsize=96)
def _tables(
    shape: tuple[int, ...],
    anchors: Any,
    stride: float,
    scale: float,
    channels_last: bool,
    lead: int,
    _: str,
) -> _Tables:
    count, channels, height, width = shape
    cells, each = height * width, (channels - lead) // len(anchors)
    image, anchor, cell = np.indices((count, len(anchors), cells)).reshape(3, -1, 1)
    channel_step, cell_step = (1, channels) if channels_last else (cells, 1)
    place = image * channels * cells + cell * cell_step
    start = place + (lead + anchor * each) * channel_step
    pixels = np.array([width, height] * 2) * stride
    frames = slot_frames(height, width, np.array(anchors), stride).reshape(-1, 4) / pixels
    frames = np.column_stack([frames, np.full((len(frames), 3), (1 / width, 1 / height, scale))])
    arrays = (
        start,
        np.arange(each) * channel_step,
        place + anchor * channel_step,
        start.ravel() + 4 * channel_step,
        (image * len(anchors) + anchor) * (each + 1) * cells + cell,
        np.arange(each + 1) * cells,
        np.tile(frames.astype(np.float32), (count, 1)),
    )
    return _Tables(*map(paddle.to_tensor, arrays))


class Level:
    """One output's objectness logits for all slots, and whole rows for its positives."""

    def __init__(
        self,
        output: Tensor,
        target: Tensor,
        anchors: Any,
        stride: float,
        scale: float,
        most: int,
        iou_aware: bool,
    ) -> None:
        count, channels, height, width = output.shape
        lead = len(anchors) if iou_aware else 0
        each = (channels - lead) // len(anchors)
        if target.shape != [count, len(anchors), each + 1, height, width]:
            raise InputError(
                f"Targets of shape {target.shape} do not fit an output of shape {output.shape}. "
                "The reader and the head must agree on classes, anchor masks and strides."
            )
        shape, channels_last = tuple(output.shape), not output.is_contiguous()
        key = tuple(map(tuple, anchors))
        self.tables = tables = _tables(
            shape, key, stride, scale, channels_last, lead, str(output.place)
        )
        self.flat = (output.transpose([0, 2, 3, 1]) if channels_last else output).reshape([-1])
        self.count, self.weights = count, target[:, :, 5].reshape([-1])
        slots = positive_slots(self.weights, count * most * len(anchors) * _MAX_CELLS_PER_BOX)
        wanted = paddle.gather(tables.output_start, slots) + tables.output_channels
        if iou_aware:
            wanted = paddle.concat([wanted, paddle.gather(tables.iou, slots)], 1)
        # One gather, because each one's gradient is as large as the whole output.
        picked = as_float32(
            paddle.gather(self.flat, paddle.concat([tables.objectness, wanted.reshape([-1])]))
        )
        self.objectness, rows = paddle.split(picked, [tables.objectness.shape[0], -1])
        self.logits = rows.reshape(wanted.shape)
        wanted = (paddle.gather(tables.target_start, slots) + tables.target_channels).reshape([-1])
        self.targets = paddle.gather(target.reshape([-1]), wanted).reshape([-1, each + 1])
        self.frames = paddle.gather(tables.frames, slots)

    def near_truth(self, gt_bbox: Tensor, threshold: float) -> Tensor:
        """For all slots, whether the predicted box has IoU above `threshold` with a true one."""
        wanted = (self.tables.output_start + self.tables.output_channels[:4]).reshape([-1])
        logits = as_float32(paddle.gather(self.flat.detach(), wanted)).reshape([self.count, -1, 4])
        frames = self.tables.frames[: logits.shape[1]]
        if not on_cpu(logits):
            predicted = _predicted(F.sigmoid(logits[..., :2]), logits, frames, paddle)
            own, best = (
                tuple(side.unsqueeze(1) for side in predicted),
                paddle.zeros(logits.shape[:2]),
            )
            step = max(1, _PAIRS_AT_ONCE // (self.count * logits.shape[1]))
            for start in range(0, gt_bbox.shape[1], step):
                true = boxes.around(*boxes.corners(gt_bbox[:, start : start + step].unsqueeze(2)))
                best = paddle.maximum(best, boxes.iou(own, true, xp=paddle).max(1))
            return best.reshape([-1]) > threshold
        # On the host the padding can be skipped, and most of `gt_bbox` is padding.
        values = logits.numpy()
        predicted = _predicted(np.tanh(values[..., :2] / 2) / 2 + 0.5, values, frames.numpy(), np)
        near = np.zeros(values.shape[:2], bool)
        for image, rows in enumerate(gt_bbox.numpy()):
            rows, own = rows[rows[:, 2] > 0, None], tuple(side[image] for side in predicted)
            for start in range(0, len(rows), 8):
                true = boxes.around(*boxes.corners(rows[start : start + 8]))
                near[image] |= (boxes.iou(own, true) > threshold).any(0)
        return paddle.to_tensor(near.ravel())


def _predicted(sigmoid: Any, logits: Any, frames: Any, xp: Any) -> boxes.Corners:
    corner, anchor, cell, scale = frames[:, :2], frames[:, 2:4], frames[:, 4:6], frames[:, 6:]
    return slot_box(cell_offset(sigmoid, scale), logits[..., 2:4], corner, cell, anchor, xp)


class Positives:
    """The positives of all levels, one row each. Rows of `weight` zero are padding."""

    def __init__(self, levels: Sequence[Level], iou_aware: bool) -> None:
        logits = paddle.concat([level.logits for level in levels])
        targets = paddle.concat([level.targets for level in levels])
        frames = paddle.concat([level.frames for level in levels])
        if iou_aware:
            logits, self.iou = paddle.split(logits, [-1, 1], 1)
        self.xy, self.log_size, self.objectness, self.classes = paddle.split(
            logits, [2, 2, 1, -1], 1
        )
        self.true_offset, self.true_log_size, self.tscale, self.weight, self.true_classes = (
            paddle.split(targets, [2, 2, 1, 1, -1], 1)
        )
        self._corner, self._anchor, self._cell, self.scale = paddle.split(frames, _FRAME_COLUMNS, 1)
        self.offset = cell_offset(F.sigmoid(self.xy), self.scale)

    def box_pairs(self) -> tuple[boxes.Corners, boxes.Corners]:
        """The predicted and the true boxes, normalised."""
        frame = self._corner, self._cell, self._anchor, paddle
        return (
            slot_box(self.offset, self.log_size, *frame),
            slot_box(self.true_offset, self.true_log_size, *frame),
        )


def select(
    outputs: list[Tensor],
    batch: dict[str, Tensor],
    anchors: Any,
    strides: Any,
    scales: Any,
    iou_aware: bool = False,
) -> tuple[list[Level], Positives]:
    if "target0" not in batch:
        raise InputError("The batch has no `target0`. End the TrainReader with Gt2YoloTarget.")
    most = max(1, batch["gt_bbox"].shape[1])
    levels = [
        Level(output, batch[f"target{i}"], anchors[i], strides[i], scales[i], most, iou_aware)
        for i, output in enumerate(outputs)
    ]
    return levels, Positives(levels, iou_aware)
