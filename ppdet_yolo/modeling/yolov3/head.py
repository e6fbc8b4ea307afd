from collections.abc import Callable, Sequence
from typing import Annotated, Any

import numpy as np
import paddle
import paddle.nn.functional as F
from msgspec import Meta
from paddle import Tensor, nn

from ppdet_yolo.config.registry import built, register
from ppdet_yolo.config.schema import AboveZero
from ppdet_yolo.errors import InputError
from ppdet_yolo.modeling.layers import Conv, enter, leave
from ppdet_yolo.modeling.parts import ClassRows, Head
from ppdet_yolo.modeling.yolov3.decode import YOLOBox
from ppdet_yolo.modeling.yolov3.grid import Grids, geometry

COCO_ANCHORS = (
    *((10, 13), (16, 30), (33, 23)),
    *((30, 61), (62, 45), (59, 119)),
    *((116, 90), (156, 198), (373, 326)),
)


def _with_iou_in_objectness(output: Tensor, anchors: int, factor: float) -> Tensor:
    """Plain outputs, whose objectness is a geometric mean with the predicted IoU."""
    _, channels, height, width = output.shape
    iou, slots = paddle.split(output, [anchors, channels - anchors], 1)
    each = channels // anchors - 1
    box, objectness, classes = paddle.split(
        slots.reshape([-1, anchors, each, height, width]), [4, 1, each - 5], 2
    )
    mean = F.sigmoid(objectness).pow(1 - factor) * F.sigmoid(iou.unsqueeze(2)).pow(factor)
    # paddle2onnx cannot convert `1 / tensor`.
    logit = -(mean.clip(min=1e-7).pow(-1) - 1).clip(min=1e-7).log()
    return paddle.concat([box, logit, classes], 2).reshape([-1, channels - anchors, height, width])


@register
class YOLOv3Head(Head):
    """One 1x1 convolution per level. Outputs are [B, A * (5 + C), H, W], coarsest first.

    With `prior_prob`, training starts from boxes equal to their anchors, that objectness, and even
    odds among the classes, which saves a short run its first few hundred steps. With `iou_aware`,
    A more channels come first, which predict each box's IoU.
    """

    __shared__ = ("num_classes",)
    __inject__ = ("loss",)
    __ignored__ = ("data_format",)
    __learned__ = ("anchors", "anchor_masks")

    def __init__(
        self,
        in_channels: Sequence[int] = (1024, 512, 256),
        anchors: Sequence[tuple[AboveZero, AboveZero]] = COCO_ANCHORS,
        anchor_masks: Sequence[Sequence[int]] = ((6, 7, 8), (3, 4, 5), (0, 1, 2)),
        num_classes: int = 80,
        loss: Any = "YOLOv3Loss",
        iou_aware: bool = False,
        prior_prob: Annotated[float, Meta(gt=0, lt=1)] | None = None,
        iou_aware_factor: Annotated[float, Meta(ge=0, le=1)] = 0.4,
        in_strides: Sequence[int] | None = None,
    ) -> None:
        super().__init__()
        if len(anchor_masks) != len(in_channels):
            raise InputError(
                f"YOLOv3Head has {len(anchor_masks)} anchor_masks for {len(in_channels)} maps."
            )
        used = {index for mask in anchor_masks for index in mask}
        if used != set(
            range(len(anchors))
        ):  # a box whose best anchor is in no mask is never learned
            raise InputError(
                f"YOLOv3Head has {len(anchors)} anchors, but its anchor_masks {anchor_masks} use "
                f"{len(used)}. Every anchor needs a place in a mask."
            )
        self.loss = loss = built(loss, num_classes=num_classes)
        if iou_aware != bool(getattr(loss, "iou_aware_loss", None)):
            raise InputError("YOLOv3Head.iou_aware and YOLOv3Loss.iou_aware_loss go together.")
        self.iou_aware_factor = iou_aware_factor if iou_aware else None
        self.all_anchors, self.anchor_masks = anchors, anchor_masks
        by_level = [[list(anchors[i]) for i in mask] for mask in anchor_masks]
        stated = getattr(loss, "downsample", None), getattr(loss, "scale_x_y", None)
        known = Grids(by_level, in_strides, None, None)
        self.strides, scales = geometry(known, *stated, type(loss).__name__)
        self.anchors = Grids(by_level, self.strides, scales, YOLOBox())
        self.mask_anchors = Grids(
            [np.ravel(level).tolist() for level in by_level], self.strides, scales, YOLOBox()
        )
        self.yolo_output = nn.LayerList(
            Conv(channels, len(mask) * ((6 if iou_aware else 5) + num_classes))
            for channels, mask in zip(in_channels, anchor_masks, strict=True)
        )
        if prior_prob:
            odds = [1, 1, 1, 1, prior_prob / (1 - prior_prob)]
            logits = np.log(odds + [1 / max(num_classes - 1, 0.1)] * num_classes).astype(np.float32)
            for conv in self.yolo_output:
                start = self.class_layers()[conv].start
                conv.bias.set_value(
                    np.pad(np.resize(logits, conv.bias.shape[0] - start), (start, 0))
                )
                conv.weight.set_value(conv.weight.numpy() * 0.05)

    @classmethod
    def chosen(cls, arguments: dict[str, Any], cluster: Callable[[int], Any]) -> dict[str, Any]:
        """The values of its `auto` arguments. `cluster` gives that many typical box sizes."""
        return {"anchors": cluster(1 + max(map(max, arguments["anchor_masks"])))}

    def outputs(self, maps: list[Tensor]) -> list[Tensor]:
        outputs = [leave(conv(enter(x))) for conv, x in zip(self.yolo_output, maps, strict=True)]
        if self.training or self.iou_aware_factor is None:
            return outputs
        return [
            _with_iou_in_objectness(y, len(level), self.iou_aware_factor)
            for y, level in zip(outputs, self.anchors, strict=True)
        ]

    def losses(self, outputs: list[Tensor], batch: dict[str, Tensor]) -> dict[str, Tensor]:
        return self.loss(outputs, batch, self.anchors)

    def decode(self, outputs: list[Tensor]) -> tuple[Tensor, Tensor]:
        return self.mask_anchors.decoder(outputs, self.mask_anchors)

    def use_decoder(self, decoder: Any) -> None:
        if isinstance(decoder, YOLOBox):
            geometry(self.anchors, decoder.downsample_ratio, decoder.scale_x_y, "YOLOBox")
        self.mask_anchors.decoder, self.clip_bbox = decoder, decoder.clip_bbox

    def class_layers(self) -> dict[nn.Layer, ClassRows]:
        return {
            conv: ClassRows(len(level), 5, 0 if self.iou_aware_factor is None else len(level))
            for conv, level in zip(self.yolo_output, self.anchors, strict=True)
        }

    def target_settings(self) -> dict[str, Any]:
        return {
            "anchors": self.all_anchors,
            "anchor_masks": self.anchor_masks,
            "downsample_ratios": self.strides,
            "scale_x_y": self.anchors.scales,
        }
