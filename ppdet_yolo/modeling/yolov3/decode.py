from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import Tensor

from ppdet_yolo.config.registry import register
from ppdet_yolo.modeling.yolov3.grid import cell_offset, geometry, slot_box, slot_frames


@register
@dataclass
class YOLOBox:
    """`downsample_ratio` is the coarsest stride, which halves at each level, or all the strides.

    It and `scale_x_y` follow the head.
    """

    __ignored__ = ("num_classes",)

    conf_thresh: float = 0.005
    downsample_ratio: int | Sequence[int] | None = None
    clip_bbox: bool = True
    scale_x_y: float | Sequence[float] | None = None

    def __call__(self, outputs: list[Tensor], anchors: list[list[float]]) -> tuple[Tensor, Tensor]:
        """Boxes [B, N, 4] as xyxy in the input's pixels, and scores [B, N, C]."""
        strides, scales = geometry(anchors, self.downsample_ratio, self.scale_x_y, "YOLOBox")
        rows, tables = [], []
        for output, sides, stride, scale in zip(outputs, anchors, strides, scales, strict=True):
            _, channels, height, width = output.shape
            frames = slot_frames(height, width, np.reshape(sides, (-1, 2)), stride)
            table = frames.transpose(1, 2, 0, 3).reshape(-1, 4)
            tables.append(np.column_stack([table, np.full((len(table), 2), (stride, scale), "f4")]))
            by_slot = [-1, len(table), channels // len(frames)]
            rows.append(output.transpose([0, 2, 3, 1]).reshape(by_slot))
        corner, anchor, cell, scale = (
            paddle.to_tensor(np.ascontiguousarray(columns))
            for columns in np.split(np.concatenate(tables), [2, 4, 5], axis=1)
        )
        xy, log_size, objectness, classes = paddle.split(paddle.concat(rows, 1), [2, 2, 1, -1], 2)
        box = slot_box(cell_offset(F.sigmoid(xy), scale), log_size, corner, cell, anchor, paddle)
        objectness = F.sigmoid(objectness)
        objectness = objectness * (objectness >= self.conf_thresh).astype("float32")
        return paddle.stack(box, 2), F.sigmoid(classes) * objectness
