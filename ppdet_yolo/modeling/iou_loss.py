from dataclasses import dataclass

import paddle
from paddle import Tensor

from ppdet_yolo import boxes
from ppdet_yolo.config.registry import register
from ppdet_yolo.modeling.sparse import bce


def _overlap(loss: object, predicted: boxes.Corners, true: boxes.Corners) -> Tensor:
    kind = next((kind for kind in ("giou", "diou", "ciou") if getattr(loss, kind)), "iou")
    return boxes.iou(predicted, true, kind, paddle)


@register
@dataclass
class IouLoss:
    """loss_weight * (1 - v), where v is IoU, or the first of GIoU, DIoU and CIoU that is chosen."""

    loss_weight: float = 2.5
    giou: bool = False
    diou: bool = False
    ciou: bool = False
    loss_square: bool = True

    def __call__(self, predicted: boxes.Corners, true: boxes.Corners) -> Tensor:
        value = _overlap(self, predicted, true)
        if self.loss_square:
            value = value * value.abs()  # a plain square would reward disjoint boxes for parting
        return (1 - value) * self.loss_weight


@register
@dataclass
class IouAwareLoss:
    """BCE between a predicted IoU's logit and the IoU that its box reached."""

    loss_weight: float = 1.0
    giou: bool = False
    diou: bool = False
    ciou: bool = False

    def __call__(self, logits: Tensor, predicted: boxes.Corners, true: boxes.Corners) -> Tensor:
        return bce(logits, _overlap(self, predicted, true).detach()) * self.loss_weight


@register
@dataclass
class GIoULoss:
    loss_weight: float = 1.0

    def __call__(self, predicted: boxes.Corners, true: boxes.Corners) -> Tensor:
        return (1 - boxes.iou(predicted, true, "giou", paddle)) * self.loss_weight
