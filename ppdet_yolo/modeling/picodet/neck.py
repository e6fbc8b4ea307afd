from collections.abc import Sequence
from typing import Literal

from paddle import Tensor, nn

from ppdet_yolo.config.registry import register
from ppdet_yolo.modeling.blocks import conv_maker, depthwise_separable, named, path_aggregation
from ppdet_yolo.modeling.layers import Conv, NormSpec, enter, leave
from ppdet_yolo.modeling.parts import Connected, shapes


class TwoConvs(nn.Layer):
    """A window over each of `ch_out` groups of channels, and then a 1x1 convolution."""

    def __init__(
        self, ch_in: int, ch_out: int, size: int, stride: int, norm: NormSpec, acts: tuple[str, str]
    ) -> None:
        super().__init__()
        self.dwconv = Conv(ch_in, ch_out, size, stride, ch_out, acts[0], bias=False)
        self.bn1 = norm.build(ch_out)
        self.pwconv = Conv(ch_out, ch_out, act=acts[1], bias=False)
        self.bn2 = norm.build(ch_out)

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        norms = self._sub_layers
        return self.pwconv(self.dwconv(x, norms.get("bn1")), norms.get("bn2"), residual)

    def conv_norms(self) -> list[tuple[Conv, nn.Layer]]:
        return [(self.dwconv, self.bn1), (self.pwconv, self.bn2)]

    def fold(self) -> None:
        if "bn1" in self._sub_layers:
            self.dwconv.absorb(self._sub_layers.pop("bn1"))
            self.pwconv.absorb(self._sub_layers.pop("bn2"))


@register
class LCPAN(Connected):
    """Takes maps from fine to coarse, and returns them so, with a coarser one if `num_features` is 4."""

    __ignored__ = ("spatial_scales",)

    def __init__(
        self,
        in_channels: Sequence[int] = (48, 88, 176),
        out_channels: int = 96,
        kernel_size: int = 5,
        num_features: Literal[3, 4] = 3,
        use_depthwise: bool = True,
        act: str = "hard_swish",
        norm_type: str = "bn",
        freeze_norm: bool = False,
        in_strides: Sequence[int] | None = None,
    ) -> None:
        super().__init__()
        norm, width, joins = (
            NormSpec(norm_type, freeze_norm),
            out_channels,
            range(len(in_channels) - 1),
        )
        conv, inner = conv_maker(norm, act), conv_maker(norm, "hardswish")

        def down() -> nn.Layer:
            if use_depthwise:
                return TwoConvs(width, width, kernel_size, 2, norm, (act, act))
            return conv(width, width, kernel_size, 2)

        def join() -> nn.Layer:
            return nn.Sequential(
                *(
                    depthwise_separable(2 * width, ch_out, kernel_size, 1, inner)
                    for ch_out in (2 * width, width)
                )
            )

        self.conv_t = named(convs=nn.LayerList(conv(channels, width) for channels in in_channels))
        self.has_top = num_features == 4
        if self.has_top:
            self.first_top_conv, self.second_top_conv = down(), down()
        self.top_down_blocks = nn.LayerList(join() for _ in joins)
        self.downsamples = nn.LayerList(down() for _ in joins)
        self.bottom_up_blocks = nn.LayerList(join() for _ in joins)
        count = len(in_channels) + self.has_top
        self.out_shape = shapes([width] * count, in_strides and [*in_strides, 2 * in_strides[-1]])

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        maps = [conv(enter(x)) for conv, x in zip(self.conv_t.convs, maps, strict=True)]
        top_down = [_same, *self.top_down_blocks], [_same] * len(maps)
        bottom_up = list(self.bottom_up_blocks)[::-1], list(self.downsamples)[::-1]
        levels = path_aggregation(maps[::-1], *top_down, *bottom_up)[::-1]
        if self.has_top:
            levels.append(self.second_top_conv(levels[-1], self.first_top_conv(maps[-1])))
        return list(map(leave, levels))


def _same(x: Tensor) -> Tensor:
    return x
