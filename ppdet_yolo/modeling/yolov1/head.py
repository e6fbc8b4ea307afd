import math
from collections.abc import Sequence
from typing import Any

import paddle
from paddle import Tensor, nn

from ppdet_yolo.config.registry import built, register
from ppdet_yolo.modeling.layers import Conv, ConvNormAct, NormSpec, enter, leave
from ppdet_yolo.modeling.parts import ClassRows, Head
from ppdet_yolo.modeling.yolov1.decode import YOLOv1Box, stride_of
from ppdet_yolo.modeling.yolov3.grid import Grids

_PRIOR = 0.01


@register
class YOLOv1Head(Head):
    """The decoupled head. Outputs are objectness, classes and box: [B, 1 | C | 4, H, W]."""

    __shared__ = ("num_classes", "norm_type", "freeze_norm")
    __inject__ = ("loss",)

    def __init__(
        self,
        in_channels: Sequence[int] = (512,),
        num_classes: int = 80,
        channels: int = 512,
        loss: Any = "YOLOv1Loss",
        norm_type: str = "bn",
        freeze_norm: bool = False,
        in_strides: Sequence[int] | None = None,
    ) -> None:
        super().__init__()
        norm, self.loss = NormSpec(norm_type, freeze_norm), built(loss)
        known = Grids([], in_strides, None, None)
        self.strides = [stride_of(known, getattr(self.loss, "stride", None), "YOLOv1Loss")]
        self.mask_anchors = Grids([], self.strides, None, YOLOv1Box())  # no anchors, but the stride
        self.class_branch, self.box_branch = (
            nn.Sequential(
                ConvNormAct(in_channels[0], channels, 3, norm=norm),
                ConvNormAct(channels, channels, 3, norm=norm),
            )
            for _ in range(2)
        )
        self.objectness, self.classes, self.box = (Conv(channels, n) for n in (1, num_classes, 4))
        for conv in self.objectness, self.classes, self.box:
            conv.weight.set_value(conv.weight.numpy() * 0.05)
        for conv in self.objectness, self.classes:
            conv.bias.set_value(paddle.full_like(conv.bias, math.log(_PRIOR / (1 - _PRIOR))))

    def outputs(self, maps: list[Tensor]) -> list[Tensor]:
        x = enter(maps[0])
        what, where = self.class_branch(x), self.box_branch(x)
        return [leave(y) for y in (self.objectness(what), self.classes(what), self.box(where))]

    def losses(self, outputs: list[Tensor], batch: dict[str, Tensor]) -> dict[str, Tensor]:
        return self.loss(outputs, batch, self.mask_anchors)

    def decode(self, outputs: list[Tensor]) -> tuple[Tensor, Tensor]:
        return self.mask_anchors.decoder(outputs, self.mask_anchors)

    def use_decoder(self, decoder: Any) -> None:
        if not isinstance(decoder, YOLOv1Box):
            super().use_decoder(decoder)
        stride_of(self.mask_anchors, decoder.stride, "YOLOv1Box")
        self.mask_anchors.decoder, self.clip_bbox = decoder, decoder.clip_bbox

    def class_layers(self) -> dict[nn.Layer, ClassRows]:
        return {self.classes: ClassRows()}

    def target_settings(self) -> dict[str, Any]:
        return {"stride": self.strides[0]}
