import math
from collections.abc import Sequence
from typing import Any, Literal

import paddle
from paddle import Tensor, nn

from ppdet_yolo.config.registry import register
from ppdet_yolo.modeling.anchor_free.head import DistributionHead, Outputs
from ppdet_yolo.modeling.anchor_free.losses import DistributionFocalLoss, VarifocalLoss
from ppdet_yolo.modeling.blocks import GatedConv, conv_maker
from ppdet_yolo.modeling.iou_loss import GIoULoss
from ppdet_yolo.modeling.layers import Conv, NormSpec, freeze
from ppdet_yolo.modeling.parts import ClassRows

_PRIOR = math.log(0.01 / 0.99)


def _constant(conv: Conv, bias: float) -> Conv:
    conv.weight.set_value(paddle.zeros_like(conv.weight))
    conv.bias.set_value(paddle.full_like(conv.bias, bias))
    return conv


@register
class PPYOLOEHead(DistributionHead):
    """The logged terms are unweighted, as PaddleDetection's are. `loss_weight` makes their total."""

    __inject__ = ("static_assigner", "assigner", "nms")
    __ignored__ = ("eval_size", "trt", "exclude_nms", "exclude_post_process", "use_shared_conv")
    __learned__ = ("grid_cell_offset",)
    margin = 0.01

    def __init__(
        self,
        in_channels: Sequence[int] = (1024, 512, 256),
        num_classes: int = 80,
        act: str = "swish",
        fpn_strides: Sequence[int] | None = None,
        grid_cell_scale: float = 5.0,
        grid_cell_offset: float = 0.5,
        reg_max: int = 16,
        static_assigner_epoch: float = 4,
        use_varifocal_loss: Literal[True] = True,
        static_assigner: Any = None,
        assigner: Any = None,
        nms: Any = None,
        loss_weight: dict[Literal["class", "iou", "dfl"], float] | None = None,
        clip_bbox: bool = False,
        norm_type: str = "bn",
        freeze_norm: bool = False,
        in_strides: Sequence[int] | None = None,
    ) -> None:
        strides = fpn_strides, in_strides or fpn_strides or (32, 16, 8)
        assigners = static_assigner, assigner
        super().__init__(
            strides,
            grid_cell_offset,
            grid_cell_scale,
            assigners,
            static_assigner_epoch,
            nms,
            clip_bbox,
        )
        self.loss_class, self.loss_bbox, self.loss_dfl = (
            VarifocalLoss(),
            GIoULoss(),
            DistributionFocalLoss(),
        )
        self.weights = {"class": 1.0, "iou": 2.5, "dfl": 0.5, **(loss_weight or {})}
        conv, bins = conv_maker(NormSpec(norm_type, freeze_norm), act), reg_max + 1
        self.stem_cls, self.stem_reg = (
            nn.LayerList(GatedConv(width, conv) for width in in_channels) for _ in range(2)
        )
        self.pred_cls = nn.LayerList(
            _constant(Conv(width, num_classes, 3), _PRIOR) for width in in_channels
        )
        self.pred_reg = nn.LayerList(
            _constant(Conv(width, 4 * bins, 3), 1) for width in in_channels
        )
        # Only for PaddleDetection's checkpoints, which hold the bins' numbers.
        self.proj_conv = nn.Conv2D(bins, 1, 1, bias_attr=False)
        self.proj_conv.weight.set_value(
            paddle.arange(bins, dtype="float32").reshape([1, bins, 1, 1])
        )
        freeze(self.proj_conv)

    def level(self, x: Tensor, index: int) -> Sequence[Tensor]:
        return self.pred_cls[index](self.stem_cls[index](x, x)), self.pred_reg[index](
            self.stem_reg[index](x)
        )

    def losses(self, outputs: Outputs, batch: dict[str, Any]) -> dict[str, Tensor]:
        *sums, total = self.sums(outputs, batch)
        terms = [value / total.clip(min=1) for value in sums]
        loss = paddle.add_n(
            [term * weight for term, weight in zip(terms, self.weights.values(), strict=True)]
        )
        return dict(zip(("loss_cls", "loss_iou", "loss_dfl", "loss"), (*terms, loss), strict=True))

    def class_layers(self) -> dict[nn.Layer, ClassRows]:
        return dict.fromkeys(self.pred_cls, ClassRows())
