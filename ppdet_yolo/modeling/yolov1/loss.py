from typing import Any

import paddle
from paddle import Tensor, nn

from ppdet_yolo import boxes
from ppdet_yolo.config.registry import register
from ppdet_yolo.errors import InputError
from ppdet_yolo.modeling.sparse import bce, full_precision, weighted_per_positive
from ppdet_yolo.modeling.yolov1.decode import by_cell, stride_of


@register
class YOLOv1Loss(nn.Layer):
    """BCE on objectness everywhere, and BCE on classes and 1 - GIoU at the positives."""

    def __init__(
        self,
        obj_weight: float = 1.0,
        cls_weight: float = 1.0,
        box_weight: float = 5.0,
        stride: int | None = None,
    ) -> None:
        super().__init__()
        self.weights = {"loss_obj": obj_weight, "loss_cls": cls_weight, "loss_box": box_weight}
        self.stride = stride

    @full_precision()
    def forward(
        self, inputs: list[Tensor], targets: dict[str, Tensor], grids: Any = None
    ) -> dict[str, Tensor]:
        objectness, classes, box = by_cell(inputs, stride_of(grids, self.stride, "YOLOv1Loss"))
        if "target_cls" not in targets or targets["target_cls"].shape != classes.shape:
            raise InputError(
                "The batch has no targets that fit YOLOv1's output. End the TrainReader with "
                "Gt2YoloV1Target, with the model's stride and class count."
            )
        positive = targets["target_obj"]
        giou = boxes.iou(box, boxes.corners(targets["target_box"]), "giou", paddle)
        sums = {
            "loss_obj": bce(objectness, positive).sum(),
            "loss_cls": (bce(classes, targets["target_cls"]) * positive).sum(),
            "loss_box": ((1 - giou) * positive[..., 0]).sum(),
        }
        return weighted_per_positive(sums, self.weights, positive)
