from collections.abc import Sequence

from paddle import Tensor, nn

from ppdet_yolo.config.registry import register
from ppdet_yolo.modeling.blocks import PoolPyramid
from ppdet_yolo.modeling.layers import ConvNormAct, NormSpec, enter, leave
from ppdet_yolo.modeling.parts import Connected, shapes


@register
class SPPF(Connected):
    """Widens the view of the backbone's coarsest map by pooling it."""

    def __init__(
        self,
        in_channels: Sequence[int] = (512,),
        out_channels: int = 512,
        norm_type: str = "bn",
        freeze_norm: bool = False,
        in_strides: Sequence[int] | None = None,
    ) -> None:
        super().__init__()
        norm, hidden = NormSpec(norm_type, freeze_norm), in_channels[-1] // 2
        self.layers = nn.Sequential(
            ConvNormAct(in_channels[-1], hidden, norm=norm),
            PoolPyramid(),
            ConvNormAct(4 * hidden, out_channels, norm=norm),
        )
        self.out_shape = shapes([out_channels], in_strides and in_strides[-1:])

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        return [leave(self.layers(enter(maps[-1])))]
