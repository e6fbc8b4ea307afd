from collections.abc import Sequence
from typing import Any

import paddle
import paddle.nn.functional as F
from paddle import Tensor, nn

from ppdet_yolo import boxes
from ppdet_yolo.config.registry import register
from ppdet_yolo.modeling.sparse import bce, full_precision, weighted_per_positive
from ppdet_yolo.modeling.yolov3.grid import geometry
from ppdet_yolo.modeling.yolov3.slots import select


@register
class QualityYOLOLoss(nn.Layer):
    """A loss for short runs, on YOLOv3's outputs and targets.

    Boxes learn from GIoU, and objectness learns the IoU that its box reached, so that the best
    placed box ranks first. Each term is divided by the number of positives.
    """

    __learned__ = ("scale_x_y",)

    def __init__(
        self,
        downsample: Sequence[int] | None = None,
        scale_x_y: float | Sequence[float] = 2.0,
        obj_weight: float = 1.0,
        cls_weight: float = 1.0,
        box_weight: float = 5.0,
    ) -> None:
        super().__init__()
        self.downsample, self.scale_x_y = downsample, scale_x_y
        self.weights = {"loss_obj": obj_weight, "loss_cls": cls_weight, "loss_iou": box_weight}

    @full_precision()
    def forward(
        self, inputs: list[Tensor], targets: dict[str, Tensor], anchors: Any
    ) -> dict[str, Tensor]:
        strides, scales = geometry(anchors, self.downsample, self.scale_x_y, type(self).__name__)
        levels, found = select(inputs, targets, anchors, strides, scales)
        giou = boxes.iou(*found.box_pairs(), "giou", paddle).unsqueeze(1)
        quality = giou.detach().clip(min=0) * found.weight
        # BCE to t is softplus(z) - t * z, so only the positives need their targets.
        everywhere = F.softplus(paddle.concat([level.objectness for level in levels])).sum()
        sums = {
            "loss_obj": everywhere - (found.objectness * quality).sum(),
            "loss_cls": (bce(found.classes, found.true_classes) * found.weight).sum(),
            "loss_iou": ((1 - giou) * found.weight).sum(),
        }
        return weighted_per_positive(sums, self.weights, found.weight)
