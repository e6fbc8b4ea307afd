import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import Tensor

from ppdet_yolo import boxes
from ppdet_yolo.config.registry import agreed, register
from ppdet_yolo.modeling.sparse import as_float32
from ppdet_yolo.modeling.yolov3.grid import slot_box, slot_frames


@functools.lru_cache(maxsize=32)
def _cell_corners(height: int, width: int, stride: int, _place: object) -> Tensor:
    frames = slot_frames(height, width, np.zeros((1, 2)), stride)
    return paddle.to_tensor(frames.reshape(-1, 4)[:, :2].copy())


def stride_of(grids: Any, stated: int | None, owner: str) -> int:
    strides = getattr(grids, "strides", None) or [None]
    return agreed(f"{owner}.stride", stated, strides[0]) or 32


def by_cell(outputs: list[Tensor], stride: int) -> tuple[Tensor, Tensor, boxes.Corners]:
    """Objectness logits [B, HW, 1], class logits [B, HW, C], and each cell's box in pixels."""
    height, width = outputs[0].shape[2:]
    objectness, classes, box = (
        as_float32(y).transpose([0, 2, 3, 1]).reshape([-1, height * width, y.shape[1]])
        for y in outputs
    )
    # A static graph needs constants of its own.
    place = str(box.place) if paddle.in_dynamic_mode() else object()
    corners = _cell_corners(height, width, stride, place)
    offset, log_size = paddle.split(box, 2, 2)
    return (
        objectness,
        classes,
        slot_box(F.sigmoid(offset), log_size, corners, stride, stride, paddle),
    )


@register
@dataclass
class YOLOv1Box:
    stride: int | None = None
    clip_bbox: bool = True

    def __call__(self, outputs: list[Tensor], grids: Any) -> tuple[Tensor, Tensor]:
        """Boxes [B, HW, 4] as xyxy in the input's pixels, and scores [B, HW, C]."""
        objectness, classes, box = by_cell(outputs, stride_of(grids, self.stride, "YOLOv1Box"))
        return paddle.stack(box, 2), paddle.sqrt(F.sigmoid(objectness) * F.sigmoid(classes))
