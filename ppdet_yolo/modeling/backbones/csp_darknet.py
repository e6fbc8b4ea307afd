"""CSPDarknet-53, the backbone of YOLOv4 (Bochkovskiy et al., 2020)."""

import functools
from collections.abc import Sequence

from paddle import Tensor, nn

from ppdet_yolo.config.registry import register
from ppdet_yolo.modeling.backbones.darknet import BLOCKS_PER_STAGE, Residual
from ppdet_yolo.modeling.layers import ConvNormAct, NormSpec, ShapeSpec, concat
from ppdet_yolo.modeling.parts import Backbone


class _CrossStage(nn.Layer):
    def __init__(self, width: int, inner: int, count: int, norm: NormSpec, quiet: bool) -> None:
        super().__init__()
        conv = functools.partial(ConvNormAct, norm=norm, act="mish")
        self.down = conv(width // 2, width, 3, 2)
        self.bypass = conv(width, inner)
        blocks = (Residual(inner, width // 2, norm, "mish", quiet) for _ in range(count))
        self.main = nn.Sequential(conv(width, inner), *blocks, conv(inner, inner))
        self.merge = conv(2 * inner, width)

    def forward(self, x: Tensor) -> Tensor:
        x = self.down(x)
        return self.merge(concat([self.main(x), self.bypass(x)]))


@register
class CSPDarkNet53(Backbone):
    def __init__(
        self,
        freeze_at: int = -1,
        return_idx: Sequence[int] = (2, 3, 4),
        norm_type: str = "bn",
        freeze_norm: bool = False,
        zero_init_residual: bool = False,
    ) -> None:
        super().__init__()
        norm = NormSpec(norm_type, freeze_norm)
        self.stem = ConvNormAct(3, 32, 3, norm=norm, act="mish")
        self.stage = nn.LayerList(
            _CrossStage(64 << index, max(64, 32 << index), count, norm, zero_init_residual)
            for index, count in enumerate(BLOCKS_PER_STAGE)
        )
        first, *others = self.stage
        shapes = [ShapeSpec(64 << index, 2 << index) for index in range(5)]
        self.arrange([[self.stem, first], *([s] for s in others)], shapes, return_idx, freeze_at)
