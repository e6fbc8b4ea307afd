"""YOLOv3's feature pyramid, and YOLOv4's, which adds pooling and a path back down."""

from collections.abc import Sequence

from paddle import Tensor, nn

from ppdet_yolo.config.registry import register
from ppdet_yolo.modeling.blocks import PoolPyramid, named
from ppdet_yolo.modeling.layers import (
    ConvNormAct,
    NormSpec,
    concat,
    enter,
    leave,
    upsample,
)
from ppdet_yolo.modeling.parts import Connected, shapes


def _five_convs(ch_in: int, width: int, norm: NormSpec) -> nn.Sequential:
    return named(
        conv0=ConvNormAct(ch_in, width, norm=norm),
        conv1=ConvNormAct(width, 2 * width, 3, norm=norm),
        conv2=ConvNormAct(2 * width, width, norm=norm),
        conv3=ConvNormAct(width, 2 * width, 3, norm=norm),
        route=ConvNormAct(2 * width, width, norm=norm),
    )


class TopDown(Connected):
    """Takes maps from fine to coarse, and returns them from coarse to fine.

    Each level's `yolo_block` has a `conv_module`, whose result goes to its `tip` and, through a
    `yolo_transition`, into the next level.
    """

    def prepared(self, x: Tensor, level: int) -> Tensor:
        return x

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        routes: list[Tensor] = []
        for level, (x, block) in enumerate(zip(maps[::-1], self.yolo_block, strict=True)):
            x = enter(x)
            if level:
                x = concat([upsample(self.yolo_transition[level - 1](routes[-1])), x])
            routes.append(block.conv_module(self.prepared(x, level)))
        return [leave(block.tip(x)) for x, block in zip(routes, self.yolo_block, strict=True)]


@register
class YOLOv3FPN(TopDown):
    def __init__(
        self,
        in_channels: Sequence[int] = (256, 512, 1024),
        norm_type: str = "bn",
        freeze_norm: bool = False,
        in_strides: Sequence[int] | None = None,
    ) -> None:
        super().__init__()
        norm = NormSpec(norm_type, freeze_norm)
        self.yolo_block, self.yolo_transition = nn.LayerList(), nn.LayerList()
        for level, channels in enumerate(reversed(in_channels)):
            width = 512 >> level
            if level:
                self.yolo_transition.append(ConvNormAct(2 * width, width, norm=norm))
            trunk = _five_convs(channels + width if level else channels, width, norm)
            tip = ConvNormAct(width, 2 * width, 3, norm=norm)
            self.yolo_block.append(named(conv_module=trunk, tip=tip))
        self.out_shape = shapes(
            [1024 >> level for level in range(len(in_channels))], in_strides and in_strides[::-1]
        )


@register
class YOLOv4PAN(Connected):
    """SPP and PAN. Takes three maps from fine to coarse, and returns them from coarse to fine."""

    def __init__(
        self,
        in_channels: Sequence[int] = (256, 512, 1024),
        norm_type: str = "bn",
        freeze_norm: bool = False,
        in_strides: Sequence[int] | None = None,
    ) -> None:
        super().__init__()
        norm = NormSpec(norm_type, freeze_norm)
        fine, middle, coarse = in_channels

        def conv(*shape: int) -> ConvNormAct:
            return ConvNormAct(*shape, norm=norm)

        def three_convs(ch_in: int) -> list[ConvNormAct]:
            return [conv(ch_in, 512), conv(512, 1024, 3), conv(1024, 512)]

        self.spp = nn.Sequential(*three_convs(coarse), PoolPyramid(), *three_convs(2048))
        self.reduce = nn.LayerList([conv(512, 256), conv(256, 128)])
        self.lateral = nn.LayerList([conv(middle, 256), conv(fine, 128)])
        self.top_down = nn.LayerList(_five_convs(2 * width, width, norm) for width in (256, 128))
        self.down = nn.LayerList([conv(128, 256, 3, 2), conv(256, 512, 3, 2)])
        self.bottom_up = nn.LayerList(_five_convs(2 * width, width, norm) for width in (256, 512))
        self.tip = nn.LayerList(conv(width, 2 * width, 3) for width in (512, 256, 128))
        self.out_shape = shapes((1024, 512, 256), in_strides and in_strides[::-1])

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        coarse, *finer = (enter(x) for x in maps[::-1])
        levels = [self.spp(coarse)]
        for i, x in enumerate(finer):
            joined = concat([upsample(self.reduce[i](levels[-1])), self.lateral[i](x)])
            levels.append(self.top_down[i](joined))
        for i, level in enumerate((1, 0)):
            joined = concat([self.down[i](levels[level + 1]), levels[level]])
            levels[level] = self.bottom_up[i](joined)
        return [leave(tip(x)) for tip, x in zip(self.tip, levels, strict=True)]
