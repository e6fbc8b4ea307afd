from collections.abc import Sequence
from typing import Any

import paddle.nn.functional as F
from paddle import Tensor, nn

from ppdet_yolo.config.registry import built, register
from ppdet_yolo.modeling.sparse import bce, full_precision, with_total
from ppdet_yolo.modeling.yolov3.grid import geometry
from ppdet_yolo.modeling.yolov3.slots import select


@register
class YOLOv3Loss(nn.Layer):
    """Each term is summed per image and averaged over the batch. docs/models.md has the formulas."""

    __shared__ = ("num_classes",)
    __inject__ = ("iou_loss", "iou_aware_loss")
    __learned__ = ("scale_x_y",)

    def __init__(
        self,
        num_classes: int = 80,
        ignore_thresh: float = 0.7,
        label_smooth: bool = False,
        downsample: Sequence[int] | None = None,
        scale_x_y: float | Sequence[float] = 1.0,
        iou_loss: Any = None,
        iou_aware_loss: Any = None,
    ) -> None:
        super().__init__()
        self.ignore_thresh, self.downsample, self.scale_x_y = ignore_thresh, downsample, scale_x_y
        self.smoothing = min(1 / num_classes, 1 / 40) if label_smooth else 0.0
        self.iou_loss, self.iou_aware_loss = built(iou_loss), built(iou_aware_loss)

    @full_precision()
    def forward(
        self, inputs: list[Tensor], targets: dict[str, Tensor], anchors: Any
    ) -> dict[str, Tensor]:
        strides, scales = geometry(anchors, self.downsample, self.scale_x_y, type(self).__name__)
        levels, found = select(inputs, targets, anchors, strides, scales, bool(self.iou_aware_loss))
        box_weight = found.tscale * found.weight

        unscaled = (found.scale == 1).astype("float32")
        xy = unscaled * bce(found.xy, found.true_offset)
        xy = xy + (1 - unscaled) * (found.offset - found.true_offset).abs()
        terms = {
            "loss_xy": (xy * box_weight).sum(),
            "loss_wh": ((found.log_size - found.true_log_size).abs() * box_weight).sum(),
        }
        if self.iou_loss is not None:
            terms["loss_iou"] = (self.iou_loss(*found.box_pairs()) * box_weight[:, 0]).sum()
        if self.iou_aware_loss is not None:
            errors = self.iou_aware_loss(found.iou[:, 0], *found.box_pairs())
            terms["loss_iou_aware"] = (errors * found.weight[:, 0]).sum()

        objectness = (F.softplus(-found.objectness) * found.weight).sum()
        for level in levels:
            exempt = (level.weights > 0) | level.near_truth(targets["gt_bbox"], self.ignore_thresh)
            objectness += (F.softplus(level.objectness) * (~exempt).astype("float32")).sum()
        terms["loss_obj"] = objectness

        true_classes = found.true_classes * (1 - 2 * self.smoothing) + self.smoothing
        terms["loss_cls"] = (bce(found.classes, true_classes) * found.weight).sum()
        return with_total({name: total / inputs[0].shape[0] for name, total in terms.items()})
