"""A narrow feature pyramid for training on a CPU."""

from collections.abc import Sequence

from paddle import Tensor, nn

from ppdet_yolo.config.registry import register
from ppdet_yolo.modeling.layers import ConvNormAct, NormSpec, enter, leave, upsample
from ppdet_yolo.modeling.parts import Connected, shapes


@register
class LiteFPN(Connected):
    """Adds each coarser level into the next, and refines it with `depth` residual 3x3 layers.

    Takes maps from fine to coarse, and returns them from coarse to fine.
    """

    def __init__(
        self,
        in_channels: Sequence[int] = (24, 48, 96),
        channels: int = 64,
        depth: int = 2,
        act: str = "hardswish",
        norm_type: str = "bn",
        freeze_norm: bool = False,
        in_strides: Sequence[int] | None = None,
    ) -> None:
        super().__init__()
        norm = NormSpec(norm_type, freeze_norm)
        self.lateral = nn.LayerList(
            ConvNormAct(ch_in, channels, norm=norm, act=act) for ch_in in reversed(in_channels)
        )
        self.refine = nn.LayerList(
            nn.LayerList(
                ConvNormAct(channels, channels, 3, norm=norm, act=act) for _ in range(depth)
            )
            for _ in in_channels
        )
        self.out_shape = shapes([channels] * len(in_channels), in_strides and in_strides[::-1])

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        levels: list[Tensor] = []
        for x, lateral, refine in zip(maps[::-1], self.lateral, self.refine, strict=True):
            x = lateral(enter(x), residual=upsample(levels[-1]) if levels else None)
            for conv in refine:
                x = conv(x, residual=x)
            levels.append(x)
        return [leave(x) for x in levels]
