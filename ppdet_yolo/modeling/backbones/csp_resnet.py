"""CSPRepResNet, the backbone of PP-YOLOE (Xu et al., 2022)."""

import itertools
from collections.abc import Sequence

from paddle import Tensor, nn

from ppdet_yolo.config.registry import register
from ppdet_yolo.modeling.blocks import MakeConv, RepBlock, SqueezeExcite, conv_maker, named, scaled
from ppdet_yolo.modeling.layers import Conv, NormSpec, ShapeSpec, concat
from ppdet_yolo.modeling.parts import Backbone


class _Stage(nn.Layer):
    def __init__(
        self, ch_in: int, ch_out: int, count: int, conv: MakeConv, use_alpha: bool
    ) -> None:
        super().__init__()
        width = (ch_in + ch_out) // 2
        self.conv_down = conv(ch_in, width, 3, 2)
        self.conv1, self.conv2 = conv(width, width // 2), conv(width, width // 2)
        self.blocks = nn.Sequential(
            *(RepBlock(width // 2, conv, use_alpha, True) for _ in range(count))
        )
        self.attn = SqueezeExcite(fc=Conv(width, width, act="hardsigmoid"))
        self.conv3 = conv(width, ch_out)

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv_down(x)
        return self.conv3(self.attn(concat([self.conv1(x), self.blocks(self.conv2(x))])))


@register
class CSPResNet(Backbone):
    __shared__ = ("width_mult", "depth_mult", "norm_type", "freeze_norm")
    __ignored__ = ("trt", "use_checkpoint", "depth_wise")

    def __init__(
        self,
        layers: Sequence[int] = (3, 6, 6, 3),
        channels: Sequence[int] = (64, 128, 256, 512, 1024),
        act: str = "swish",
        return_idx: Sequence[int] = (1, 2, 3),
        use_large_stem: bool = False,
        width_mult: float = 1.0,
        depth_mult: float = 1.0,
        use_alpha: bool = False,
        freeze_at: int = -1,
        norm_type: str = "bn",
        freeze_norm: bool = False,
    ) -> None:
        super().__init__()
        conv = conv_maker(NormSpec(norm_type, freeze_norm), act)
        widths = [scaled(width, width_mult) for width in channels]
        half = widths[0] // 2
        stem = [
            conv(3, half, 3, 2),
            *([conv(half, half, 3)] if use_large_stem else []),
            conv(half, widths[0], 3),
        ]
        self.stem = named(**{f"conv{number}": layer for number, layer in enumerate(stem, 1)})
        self.stages = nn.LayerList(
            _Stage(*pair, scaled(count, depth_mult), conv, use_alpha)
            for pair, count in zip(itertools.pairwise(widths), layers, strict=True)
        )
        first, *others = self.stages
        shapes = [ShapeSpec(width, 4 << index) for index, width in enumerate(widths[1:])]
        self.arrange(
            [[self.stem, first], *([stage] for stage in others)], shapes, return_idx, freeze_at
        )
