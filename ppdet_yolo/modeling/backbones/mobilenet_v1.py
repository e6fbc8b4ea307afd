"""MobileNet (Howard et al., 2017)."""

from collections.abc import Sequence
from typing import Literal

from ppdet_yolo.config.registry import register
from ppdet_yolo.modeling.blocks import conv_maker, named
from ppdet_yolo.modeling.layers import Conv, NormSpec, ShapeSpec, set_conv_decay, set_rate
from ppdet_yolo.modeling.parts import Backbone

_BLOCKS = [  # name, output channels, stride
    *(
        ("2_1", 64, 1),
        ("2_2", 128, 2),
        ("3_1", 128, 1),
        ("3_2", 256, 2),
        ("4_1", 256, 1),
        ("4_2", 512, 2),
    ),
    *((f"5_{number}", 512, 1) for number in range(1, 6)),
    *(("5_6", 1024, 2), ("6", 1024, 1)),
]


@register
class MobileNet(Backbone):
    """`feature_maps` count its blocks from 1, and `freeze_at` from 0."""

    __ignored__ = ("extra_block_filters",)

    def __init__(
        self,
        norm_type: str = "bn",
        norm_decay: float = 0.0,
        conv_decay: float = 0.0,
        scale: float = 1,
        conv_learning_rate: float = 1.0,
        feature_maps: Sequence[int] = (4, 6, 13),
        with_extra_blocks: Literal[False] = False,
        freeze_at: int = -1,
        freeze_norm: bool = False,
    ) -> None:
        super().__init__()
        conv = conv_maker(
            NormSpec(norm_type, freeze_norm, norm_decay), "relu", "_batch_norm", "_conv"
        )
        channels, total_stride = int(32 * scale), 2
        self.conv1, stages, shapes = conv(3, channels, 3, 2), [], []
        for name, width, stride in _BLOCKS:
            block = named(
                _depthwise_conv=conv(channels, channels, 3, stride, channels),
                _pointwise_conv=conv(channels, int(width * scale)),
            )
            channels, total_stride = int(width * scale), total_stride * stride
            stages.append([self.add_sublayer(f"conv{name}", block)])
            shapes.append(ShapeSpec(channels, total_stride))
        stages[0].insert(0, self.conv1)
        set_conv_decay(self, conv_decay)
        set_rate(
            conv_learning_rate, *(layer for layer in self.sublayers() if isinstance(layer, Conv))
        )
        self.arrange(stages, shapes, [number - 1 for number in feature_maps], freeze_at)
