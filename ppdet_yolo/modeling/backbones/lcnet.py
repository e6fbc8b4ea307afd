"""PP-LCNet (Cui et al., 2021), PicoDet's backbone."""

from collections.abc import Sequence

from paddle import nn

from ppdet_yolo.config.registry import register
from ppdet_yolo.modeling.blocks import conv_maker, depthwise_separable, divisible
from ppdet_yolo.modeling.layers import NormSpec, ShapeSpec
from ppdet_yolo.modeling.parts import Backbone

_WINDOWS = ((3,), (3, 3), (3, 3), (3, 5, 5, 5, 5, 5), (5, 5))  # each group's blocks


@register
class LCNet(Backbone):
    """`feature_maps` 2 to 5 have the strides 4 to 32, and are `freeze_at`'s stages 0 to 3."""

    def __init__(
        self,
        scale: float = 1.0,
        feature_maps: Sequence[int] = (3, 4, 5),
        act: str = "hard_swish",
        freeze_at: int = -1,
        norm_type: str = "bn",
        freeze_norm: bool = False,
    ) -> None:
        super().__init__()
        conv, channels = conv_maker(NormSpec(norm_type, freeze_norm), act), divisible(16 * scale)
        self.conv1, stages, shapes = conv(3, channels, 3, 2), [], []
        for index, windows in enumerate(_WINDOWS):
            width, blocks = divisible((32 << index) * scale), nn.Sequential()
            for i, size in enumerate(windows):
                stride = 2 if index and not i else 1
                blocks.add_sublayer(
                    str(i),
                    depthwise_separable(channels, width, size, stride, conv, excite=index == 4),
                )
                channels = width
            stages.append([self.add_sublayer(f"blocks{index + 2}", blocks)])
            shapes.append(ShapeSpec(channels, 2 << index))
        stages[:2] = [[self.conv1, *stages[0], *stages[1]]]
        self.arrange(stages, shapes[1:], [number - 2 for number in feature_maps], freeze_at)
