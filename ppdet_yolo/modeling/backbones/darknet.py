"""Darknet-53 (Redmon and Farhadi, 2018), with PaddleDetection's parameter names."""

from collections.abc import Sequence
from typing import Literal

import paddle
from paddle import Tensor, nn

from ppdet_yolo.config.registry import register
from ppdet_yolo.modeling.blocks import named
from ppdet_yolo.modeling.layers import ConvNormAct, NormSpec, ShapeSpec
from ppdet_yolo.modeling.parts import Backbone

BLOCKS_PER_STAGE = (1, 2, 8, 8, 4)


class Residual(nn.Layer):
    """With `quiet`, the branch starts at zero, so a deep network starts out as a shallow one."""

    def __init__(self, channels: int, hidden: int, norm: NormSpec, act: str, quiet: bool) -> None:
        super().__init__()
        self.conv1 = ConvNormAct(channels, hidden, 1, norm=norm, act=act)
        self.conv2 = ConvNormAct(hidden, channels, 3, norm=norm, act=act)
        if quiet:
            self.conv2.batch_norm.weight.set_value(paddle.zeros([channels]))

    def forward(self, x: Tensor) -> Tensor:
        return self.conv2(self.conv1(x), residual=x)


@register
class DarkNet(Backbone):
    def __init__(
        self,
        depth: Literal[53] = 53,
        freeze_at: int = -1,
        return_idx: Sequence[int] = (2, 3, 4),
        num_stages: Literal[1, 2, 3, 4, 5] = 5,
        norm_type: str = "bn",
        norm_decay: float = 0.0,
        freeze_norm: bool = False,
        zero_init_residual: bool = False,
    ) -> None:
        super().__init__()
        norm = NormSpec(norm_type, freeze_norm, norm_decay)
        self.conv0 = ConvNormAct(3, 32, 3, norm=norm)
        stages, shapes = [], []
        for index, count in enumerate(BLOCKS_PER_STAGE[:num_stages]):
            width, name = 64 << index, f"stage.{index}"
            down = named(conv_bn_layer=ConvNormAct(width // 2, width, 3, 2, norm=norm))
            self.add_sublayer(f"stage.{index - 1}.downsample" if index else "downsample0", down)
            blocks = {
                f"{name}.{i}" if i else "basicblock0": Residual(
                    width, width // 2, norm, "leaky", zero_init_residual
                )
                for i in range(count)
            }
            stages.append([down, self.add_sublayer(name, named(**blocks))])
            shapes.append(ShapeSpec(width, 2 << index))
        stages[0].insert(0, self.conv0)
        self.arrange(stages, shapes, return_idx, freeze_at)
